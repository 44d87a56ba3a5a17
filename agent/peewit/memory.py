"""Gives memory that the process no longer uses back to the kernel."""

import mmap
import sys
from collections.abc import Callable

_SMALL_INPUT = 1 << 18  # bytes, perhaps compressed
_ROOMY, _USUAL_GROWTH = 122 << 20, 60 << 20
_CROWDED = 2 << 20  # beyond that


def trim_heap() -> None:
    """glibc keeps what a flood made it allocate, so without this smaller tables would not show in resident memory."""
    import ctypes

    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def make_room(input_bytes: int | None) -> Callable[[], bool]:
    """Gives back the memory that only starting needed, and returns a check to run between batches.

    The heap's gaps creep upwards, but trimming always would cost page faults. The check says whether memory ran short.
    """
    if sys.platform != "linux" or (input_bytes is not None and input_bytes < _SMALL_INPUT):
        return lambda: False
    unmap_startup_code()
    from resource import RUSAGE_SELF, getrusage

    import psutil

    process, faults = psutil.Process(), 0
    roomy = max(_ROOMY, process.memory_info().rss + _USUAL_GROWTH)  # a program that calls us has memory of its own

    def check() -> bool:
        nonlocal faults
        # Its peak, and the page faults by which alone it grows, are far cheaper to ask about than memory itself.
        usage = getrusage(RUSAGE_SELF)
        before, faults = faults, usage.ru_minflt
        excess = process.memory_info().rss - roomy if faults != before and usage.ru_maxrss << 10 > roomy else 0
        if excess > 0:
            trim_heap()
        return bool(excess > _CROWDED)

    return check


def unmap_startup_code() -> None:
    """Unmaps the unchanged pages of shared libraries; each comes back from the kernel's file cache when next used.

    Loading onnxruntime and the rest touches tens of MB of code that never runs again. Left resident, it would count
    against the budget, and take its share from the tables.
    """
    if sys.platform != "linux":
        return
    import ctypes

    import psutil

    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    for area in psutil.Process().memory_maps(grouped=False):
        # A page that the loader changed is anonymous or swapped out, and would lose its changes.
        if ".so" in area.path and area.perms in ("r-xp", "r--p") and not area.anonymous and not area.swap:
            start, end = (int(address, 16) for address in area.addr.split("-"))
            madvise(start, end - start, mmap.MADV_DONTNEED)
