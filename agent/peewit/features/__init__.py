"""Turns packets into flow rows with their context."""
