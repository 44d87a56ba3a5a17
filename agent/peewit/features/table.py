"""Rows as a table for people and other programs: who talked to whom, and every feature."""

import numpy as np

from peewit.addresses import IPV4_MAPPED, address_text, whole
from peewit.columns import SECOND, Column
from peewit.features.catalogue import CATALOGUE
from peewit.features.context import Context
from peewit.keys import Groups, key_of

_WRITTEN_AS = {"f": "f4", "b": "u1"}
_OCTETS = np.arange(256).astype(str).astype(object)
_DOTTED = _OCTETS + "."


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
        table[name] = column.astype(_WRITTEN_AS.get(column.dtype.kind, column.dtype.str), copy=False)
    return table


def _addresses(context: Context, end: int) -> Column:
    rows = context.rows
    hosts = Groups(key_of(rows.hosts[end]))
    first = hosts.leaders
    high, low = rows.highs[end].take(first), rows.lows[end].take(first)
    # Most are IPv4, which is written many times faster in bulk.
    a, b, c, d = low.astype(">u4").view(np.uint8).reshape(-1, 4).T
    texts = _DOTTED.take(a) + _DOTTED.take(b) + _DOTTED.take(c) + _OCTETS.take(d)
    others = ((high != 0) | (low >> 32 != IPV4_MAPPED >> 32)).nonzero()[0]
    texts[others] = [address_text(whole(high[one], low[one])) or "" for one in others]
    return texts.take(hosts.unsort(hosts.index))
