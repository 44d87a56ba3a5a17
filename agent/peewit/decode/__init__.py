"""Turns frames into columns of packet fields."""
