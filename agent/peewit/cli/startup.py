"""Work that is best done once, at the start."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SMALL_INPUT = 1 << 18  # bytes, perhaps compressed
_ROOMY = 120  # MB
_OBJECTS_A_COLLECTION = 50_000  # a batch's notes are freed by counting; searching them for cycles finds none


@contextmanager
def loading() -> Iterator[None]:
    """What is made inside lives until exit, so searching it for garbage, then and at exit, only costs time."""
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # looking for them reads every installed package's metadata
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_A_COLLECTION)
        gc.enable()


def make_room(input_bytes: int | None) -> Callable[[], None]:
    """Gives back the memory that only starting needed, and returns what keeps the heap small from then on."""
    if input_bytes is not None and input_bytes < _SMALL_INPUT:
        return lambda: None
    from peewit.memory import trim_heap_above, unmap_startup_code

    unmap_startup_code()
    return trim_heap_above(_ROOMY)


def warm_up() -> None:
    """Does what libraries would put off until the first alert, when a flood fills the ring in a tenth of a second."""
    from peewit.incidents.alert import Alert, Evidence, Party

    for model in (Party, Evidence, Alert):
        model.model_rebuild()
