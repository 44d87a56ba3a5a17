"""Turns verdicts into alerts."""
