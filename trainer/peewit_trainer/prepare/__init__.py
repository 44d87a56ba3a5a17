"""Splits, balances, transforms and bins rows, learning from the training part only."""
