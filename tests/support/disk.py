"""A disk that fills up."""

import resource
from contextlib import contextmanager


@contextmanager
def full_disk():
    """Inside, every write to a file fails. Python ignores the signal that comes with it."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
