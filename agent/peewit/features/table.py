"""Rows as a table for people and other programs: who talked to whom, and every feature."""

import numpy as np

from peewit.addresses import address_text, whole
from peewit.columns import SECOND, Column
from peewit.features.catalogue import CATALOGUE
from peewit.features.context import Context


def feature_table(context: Context) -> dict[str, Column]:
    rows = context.rows
    table = {
        "time": rows.packets.time.take(rows.first) // 1000 / (SECOND / 1000),
        "protocol": rows.protocol,
        "client": _addresses(context, 0),
        "client_port": rows.ports[0],
        "server": _addresses(context, 1),
        "server_port": rows.ports[1],
        "weight": rows.weight,
    }
    for name, feature in CATALOGUE.items():
        column = feature.compute(context)
        table[name] = column.astype(np.float32 if column.dtype.kind == "f" else np.int64)
    return table


def _addresses(context: Context, end: int) -> Column:
    rows = context.rows
    _, first, index = np.unique(rows.hosts[end], return_index=True, return_inverse=True)
    halves = zip(rows.highs[end].take(first).tolist(), rows.lows[end].take(first).tolist(), strict=True)
    return np.array([address_text(whole(*pair)) or "" for pair in halves], object).take(index)
