"""Counts a replay's traffic over time and by sender, in bounded memory."""

from collections import Counter

import numpy as np

from peewit.addresses import NO_ADDRESS, whole
from peewit.columns import SECOND
from peewit.detect.verdict import Host
from peewit.intake import Batch
from peewit.keys import Groups, key_of

MOST_STEPS = 4096
MOST_SENDERS = 4096  # beyond that the quietest are forgotten


class Survey:
    def __init__(self) -> None:
        self.step = 1  # seconds
        self.traffic: Counter[int] = Counter()  # packets, by Unix time divided by `step`
        self.packets: Counter[Host] = Counter()
        self.bytes: Counter[Host] = Counter()

    def __call__(self, batch: Batch) -> None:
        packets = batch.packets
        steps, counts = np.unique(packets.time // (self.step * SECOND), return_counts=True)
        self.traffic.update(dict(zip(steps.tolist(), counts.tolist(), strict=True)))
        while len(self.traffic) > MOST_STEPS:
            self.widen()

        senders = Groups(key_of(packets.src_high, packets.src_low, packets.src_mac))
        lengths = batch.frames.length.take(batch.payloads.frame.take(senders.order)).astype(np.int64)
        busiest = np.argsort(-senders.sizes)[:MOST_SENDERS]
        first = senders.order.take(senders.starts.take(busiest))
        columns = [column.take(first) for column in (packets.src_high, packets.src_low, packets.src_mac)]
        columns += senders.sizes.take(busiest), np.add.reduceat(lengths, senders.starts).take(busiest)
        for high, low, mac, count, size in zip(*(column.tolist() for column in columns), strict=True):
            if high != NO_ADDRESS:
                host = Host(whole(high, low), mac)
                self.packets[host] += count
                self.bytes[host] += size
        if len(self.packets) > 4 * MOST_SENDERS:
            self.packets = Counter(dict(self.packets.most_common(MOST_SENDERS)))
            self.bytes = Counter({host: self.bytes[host] for host in self.packets})

    def widen(self) -> None:
        wider: Counter[int] = Counter()
        for step, count in self.traffic.items():
            wider[step // 2] += count
        self.traffic, self.step = wider, self.step * 2
