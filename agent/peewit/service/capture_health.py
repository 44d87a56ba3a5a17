"""Tells from small samples of the traffic whether the sensor can see what it is meant to guard."""

import socket
from collections import Counter
from collections.abc import Sequence

import psutil

from peewit.addresses import GROUP_MAC, is_group, parse_address
from peewit.capture.frames import Frames
from peewit.columns import SECOND
from peewit.decode.packets import ACK, ARP, RST, SYN, TCP
from peewit.intake import Batch

SAMPLE = 128  # packets a second
ENOUGH = 20  # with fewer frames than this, a period proves nothing
ENOUGH_FLOWS, _MAX_FLOWS = 3, 512
OTHERS_LAST = 60  # periods without traffic between other hosts before that is a problem: a home can be quiet
DEGRADED_SHARE, BLIND_SHARE = 0.1, 0.5  # of frames that cannot be decoded
TOO_MANY_DROPS = 0.01  # share of the frames

Flow = tuple[int, int, int, int]

CHECK_THE_WIRE = "check its cable, the switch's mirror port and the `filter` setting"
ONE_WAY = (
    "only one direction of most connections is seen, so ordinary traffic looks unanswered; "
    "have the switch mirror both directions, or also watch the interface that carries the other one"
)
OWN_ONLY = (
    "only this host's own traffic is seen, so attacks between other devices are missed; "
    "watch on the router or on a switch's mirror port, or set own_traffic_only if this is what you want"
)


def drop_problems(packets: int, dropped: int) -> list[str]:
    if dropped <= TOO_MANY_DROPS * (packets + dropped):
        return []
    return [
        f"the sensor cannot keep up, so the kernel dropped {dropped / (packets + dropped):.0%} of the packets unread; "
        "raise max_cpu, or set a filter"
    ]


class CaptureHealth:
    """A finding stands until a later period has enough traffic to say otherwise."""

    def __init__(self, interfaces: Sequence[str], period: float, remedy: str = CHECK_THE_WIRE) -> None:
        self.one_way = self.own_only = False
        self._interfaces, self._period, self._remedy = interfaces, period, remedy
        self._silent: set[int] = set()
        self._undecoded_share, self._undecoded_cause = 0.0, ""
        self._periods_without_others = OTHERS_LAST
        self._totals = 0, Counter[str]()  # all frames, and the undecoded frames, when they were last judged
        self._second = self._room = 0
        self._begin()

    def _begin(self) -> None:
        self._unheard = set(range(len(self._interfaces)))
        self._local = _local_addresses()
        self._own = self._others = 0
        self._flows: set[Flow] = set()
        self._answered: set[Flow] = set()  # flows that acknowledged new bytes, which the other end must have sent
        self._acks: dict[Flow, int] = {}

    def note(self, frames: Frames) -> None:
        if len(self._interfaces) == 1:  # perhaps a stream, which numbers its interfaces as it likes
            self._unheard = set()
        self._unheard = {number for number in self._unheard if not (frames.interface == number).any()}
        self._silent &= self._unheard

    def __call__(self, batch: Batch) -> None:
        if (second := int(batch.clock[0]) // SECOND) != self._second:
            self._second, self._room = second, SAMPLE
        if self._room:
            packets = batch.packets[: self._room]
            self._room -= len(packets)
            direct = (packets.protocol != ARP) & (packets.dst_mac & GROUP_MAC == 0)
            direct &= ~is_group(packets.dst_high, packets.dst_low)
            talking = (packets.protocol == TCP) & (packets.flags & (ACK | SYN | RST) == ACK)
            fields = packets.src_low, packets.dst_low, packets.src_port, packets.dst_port, packets.ack, talking
            for *flow, ack, talks in zip(*(field[direct].tolist() for field in fields), strict=True):
                self._look_at((*flow,), ack if talks else None)
        if not self._room:
            self._acks.clear()  # the other end may send in the packets that the sample skips

    def _look_at(self, flow: Flow, ack: int | None) -> None:
        if flow[0] in self._local or flow[1] in self._local:
            self._own += 1  # a host always sees both directions of its own
            return
        self._others += 1
        if flow not in self._flows and len(self._flows) >= _MAX_FLOWS:
            self._acks.clear()
            return
        self._flows.add(flow)
        if ack is not None and self._acks.setdefault(flow, ack) != ack:
            self._answered.add(flow)

    def end_period(self, frames: int, undecoded: Counter[str]) -> None:
        """Takes the totals since the start."""
        self._silent = self._unheard
        if (new := frames - self._totals[0]) >= ENOUGH:
            causes = undecoded - self._totals[1]
            self._undecoded_share = causes.total() / new
            self._undecoded_cause = max(causes, key=causes.__getitem__, default="")
            self._totals = frames, undecoded.copy()
        if len(self._answered) >= ENOUGH_FLOWS:
            halves = sum((b, a, b_port, a_port) not in self._flows for a, b, a_port, b_port in self._answered)
            self.one_way = halves > 0.8 * len(self._answered)
        # A switch sends everyone the odd frame for a MAC that it has forgotten.
        if self._others > 0.01 * self._own:
            self._periods_without_others, self.own_only = 0, False
        else:
            self._periods_without_others += 1
            self.own_only |= self._own >= ENOUGH and self._periods_without_others > OTHERS_LAST
        self._begin()

    def blindness(self, down: Sequence[str]) -> list[str]:
        found = [
            f"no packets on {name} for {self._period:g} s; {self._remedy}"
            for number, name in enumerate(self._interfaces)
            if number in self._silent and name not in down
        ]
        return found + [self._undecoded("most")] * (self._undecoded_share > BLIND_SHARE)

    def partly_undecoded(self) -> list[str]:
        return [self._undecoded("many")] * (DEGRADED_SHARE < self._undecoded_share <= BLIND_SHARE)

    def _undecoded(self, how_many: str) -> str:
        advice = "attacks in them are missed, so watch where the traffic is plain IP"
        return f"{how_many} frames cannot be decoded ({self._undecoded_cause}); {advice}"


def _local_addresses() -> set[int]:
    """The low 64 bits of each of this host's addresses."""
    return {
        parse_address(found.address.partition("%")[0]) & (1 << 64) - 1
        for addresses in psutil.net_if_addrs().values()
        for found in addresses
        if found.family in (socket.AF_INET, socket.AF_INET6)
    }
