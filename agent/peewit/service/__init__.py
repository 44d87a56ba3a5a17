"""Runs the pipeline as a process: state, signals, health and the live loop."""
