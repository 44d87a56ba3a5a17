"""Picks features, fits models and exports them for the agent."""
