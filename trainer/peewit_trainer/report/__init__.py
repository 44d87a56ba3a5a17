"""Turns a comparison into one self-contained page."""
