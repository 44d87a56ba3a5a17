"""Turns rows into verdicts."""
