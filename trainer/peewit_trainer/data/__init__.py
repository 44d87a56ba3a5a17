"""Reads tables as their publishers saved them."""
