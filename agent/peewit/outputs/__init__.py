"""Delivers alerts to people and programs."""
