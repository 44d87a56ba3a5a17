"""Plays a capture more as a live sensor would get it, at its own speed."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from peewit.capture.frames import Frames
from peewit.columns import SECOND

STEP_SECONDS = 0.05


def paced(batches: Iterable[Frames], speed: float) -> Iterator[Frames]:
    began = time.monotonic()
    played, last = 0.0, None  # nanoseconds of the capture before this batch, and the time of its last frame
    for frames in batches:
        # Only steps forward count: after a clock that stepped back, frames do not wait for it to catch up.
        gaps = np.diff(frames.time, prepend=frames.time[0] if last is None else last)
        offsets = played + np.cumsum(np.maximum(gaps, 0), dtype=np.float64)
        played, last = offsets[-1], frames.time[-1]
        due = offsets / SECOND / speed
        done = 0
        while done < len(frames):
            elapsed = time.monotonic() - began
            ready = int(np.searchsorted(due, elapsed, "right"))
            if ready > done:
                yield replace(frames[done:ready], more=False)
                done = ready
            else:
                time.sleep(min(max(due[done] - elapsed, STEP_SECONDS), 60))
