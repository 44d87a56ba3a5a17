"""Watches a broker as one of its subscribers. Only `subscription` and `source` do I/O or read a clock."""
