"""Keeps a scanner from getting others blamed by forging their addresses beside its own."""

from collections.abc import Callable

import numpy as np

from peewit.addresses import whole
from peewit.columns import Column, as_tuples
from peewit.detect.flagged import Flagged
from peewit.keys import Groups, key_of


def are_decoys(scans: Flagged, has_subject: Column, address_of: Callable[[int, int, int], int | None]) -> Column:
    """Where one MAC scans one host under several addresses at once, only the address that it gives in ARP is its own.

    `scans` has a record of each detection in which one source scans one target.
    """
    found = np.zeros(len(scans), bool)
    if len(scans) < 2:
        return found
    together = Groups(key_of(scans.second.view(np.uint64), scans.src_mac, scans.dst_high, scans.dst_low))
    several, (high, low, _) = together.sizes > 1, scans.subjects()
    for start, stop in as_tuples(together.starts[several], together.stops[several]):
        at = together.order[start:stop].tolist()
        own = address_of(scans.src_mac.item(at[0]), 0, scans.second.item(at[0]))
        is_other = [own != (whole(high.item(row), low.item(row)) if has_subject[row] else None) for row in at]
        if not all(is_other):
            found[at] = is_other
    return found
