"""Measures models, and the tables they learn from."""
