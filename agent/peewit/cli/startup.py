"""Work that is best done once, at the start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """What is made inside lives until exit, so searching it for garbage, then and at exit, only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def warm_up() -> None:
    """Does what libraries would put off until the first alert, when a flood fills the ring in a tenth of a second."""
    import numpy as np

    from peewit.incidents.alert import Alert, Evidence, Party

    np.unique([0])  # imports numpy.ma
    for model in (Party, Evidence, Alert):
        model.model_rebuild()
