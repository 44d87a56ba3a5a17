"""Runs the protocols of five papers, and sets our figures beside theirs."""
