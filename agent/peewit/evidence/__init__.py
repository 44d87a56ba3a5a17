"""Keeps a few packets of each incident."""
