"""Sums up each inside device's traffic every ten minutes, and flags a device that breaks with its habits."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from peewit.addresses import is_group, whole
from peewit.columns import SECOND, Column, Columns
from peewit.decode.packets import ARP
from peewit.detect.habits import MOST_PLACES, PERIOD, Habits, SavedHabits
from peewit.detect.network import Network
from peewit.detect.verdict import CERTAIN, Finding, Host, Side, Verdict
from peewit.features.context import Context
from peewit.keys import Groups, changes, key_of

MOST_DEVICES = 256
# A figure is out of habit at this many times the device's peak of the last week or two, and above its floor.
LEAP = 5
FLOORS = {"bytes_to_new_places": 200_000, "hosts_contacted": 30, "flows_started": 600}
_PEAK_OF = {"bytes_to_new_places": "bytes_uploaded"}
_LONGEST_GAP = 6  # periods; a longer silence may be a step of the clock, and teaches no more than this
_MOST_PEERS = 1024
_CONFIDENCE = 0.5  # a change of habit is a fact, but as likely a new firmware as an attack


def _device_of(host: Host) -> tuple[int, int]:
    """A new MAC at an IPv4 address is a new device. IPv6 addresses rotate, so there the MAC alone counts."""
    address = host.address or 0
    return host.mac, 0 if address >> 64 and host.mac else address & (1 << 64) - 1


@dataclass
class Activity(Columns):
    """What an inside host did in a row, as its client or its server. In time order."""

    second: Column
    row: Column
    key: Column
    mac: Column
    high: Column
    low: Column
    is_client: Column


@dataclass
class _Summary:
    """One device's period so far."""

    host: Host
    first_seen: int
    features: Column  # the largest value of each of the model's features
    last_seen: int = 0
    offset: int = 0  # from the clock to the packets' own time
    packets: int = 0
    flows: int = 0
    peers: set[int] = field(default_factory=set)
    uploads: Counter[int] = field(default_factory=Counter)  # payload bytes by outside address


class Baselines:
    def __init__(self, network: Network, features: Sequence[str]) -> None:
        self._network, self.features = network, features
        self._habits: dict[tuple[int, int], Habits] = {}
        self._keys: Column | None = (
            None  # a quick filter: true for the top bits of those devices' keys, and their MACs'
        )
        self._summaries: dict[tuple[int, int], _Summary] = {}
        self._watched = 0  # periods
        self._period: int | None = None  # the last that had traffic
        self.period_end: int | None = None  # its last second, until it has been judged

    @property
    def learning(self) -> bool:
        return not any(habits.is_known(self._watched) for habits in self._habits.values())

    def usual(self, host: Host, feature: str) -> float | None:
        habits = self._habits.get(_device_of(host))
        return habits.usual(feature) if habits else None

    def periods(self, context: Context) -> Iterator[Column]:
        """The rows of IP traffic, one period at a time."""
        rows = context.rows
        at = (rows.protocol != ARP).nonzero()[0]
        return iter(np.split(at, changes(rows.second.take(at) // PERIOD).nonzero()[0])[1:])

    def _activity(self, context: Context, at: Column) -> Activity:
        """What the devices that are or can be tracked did in these rows."""
        rows, parts, full = context.rows, [], len(self._habits) >= MOST_DEVICES
        for end, acted in enumerate((rows.parts & 0xFF != 0, (rows.parts >> 8 != 0) & context.answered)):
            row = at[acted.take(at)]
            if full:
                row = row[self._may_be_tracked(key_of(rows.macs[end].take(row)))]
            mac, high, low = (ends[end].take(row) for ends in (rows.macs, rows.highs, rows.lows))
            key = key_of(mac, low * ((high == 0) | (mac == 0)))
            parts.append(Activity(rows.second.take(row), row, key, mac, high, low, np.full(len(row), end == 0)))
        activity = Activity.join(parts)
        wanted = self._network.inside(activity.high, activity.low, activity.second)
        at = (wanted & self._may_be_tracked(activity.key) if full else wanted).nonzero()[0]
        return activity[at.take(activity.row.take(at).argsort(kind="stable"))]

    def observe(self, context: Context, values: Column, at: Column) -> None:
        """Takes in rows that lie within one period. Any earlier period must have been ended."""
        period = int(context.rows.second[at[0]]) // PERIOD
        if self._period is not None and period > self._period:
            self._grow_older(min(period - self._period, _LONGEST_GAP))
        self._period, self.period_end = period, (period + 1) * PERIOD - 1
        if not len(activity := self._activity(context, at)):
            return
        rows, devices = context.rows, Groups(activity.key)
        own = activity[devices.order]
        at, is_client = own.row, own.is_client
        sent = np.where(is_client, rows.payloads[0].take(at), rows.payloads[1].take(at))
        peer_high, peer_low = (
            np.where(is_client, ends[1].take(at), ends[0].take(at)) for ends in (rows.highs, rows.lows)
        )
        unicast = ~is_group(peer_high, peer_low)
        outside = unicast & ~self._network.inside(peer_high, peer_low, own.second) & (sent > 0)
        starts = is_client & context.is_new.take(at) & unicast
        weights, times = rows.weight.take(at), rows.packets.time.take(rows.last.take(at))
        offsets = times - rows.packets.clock.take(rows.last.take(at))

        # Devices in the order of their first rows, so that who gets the last free place is not a matter of hashing.
        arrival = np.argsort(devices.order.take(devices.starts))
        columns = (
            *(column.take(devices.starts) for column in (own.high, own.low, own.mac, times)),
            *(column.take(devices.stops - 1) for column in (times, offsets)),
            np.add.reduceat(rows.count.take(at) * weights, devices.starts),
            np.add.reduceat(starts * weights, devices.starts),
        )
        peaks = np.maximum.reduceat(values.take(at, axis=0) * is_client[:, None], devices.starts)
        summaries: dict[int, _Summary] = {}
        for device, high, low, mac, first, last, offset, packets, flows in zip(
            arrival.tolist(), *(column.take(arrival).tolist() for column in columns), strict=True
        ):
            if summary := self._summary_of(Host(whole(high, low), mac), first):
                summaries[device] = summary
                summary.last_seen, summary.offset = last, offset
                summary.packets += packets
                summary.flows += flows
                np.maximum(summary.features, peaks[device], out=summary.features)
        for device, peer in zip(devices.index[starts].tolist(), peer_low[starts].tolist(), strict=True):
            if (summary := summaries.get(device)) and len(summary.peers) < _MOST_PEERS:
                summary.peers.add(peer)
        uploads = (devices.index, peer_high, peer_low, sent * weights)
        for device, high, low, size in zip(*(column[outside].tolist() for column in uploads), strict=True):
            if (summary := summaries.get(device)) and len(summary.uploads) < _MOST_PEERS:
                summary.uploads[high << 64 | low] += size

    def _may_be_tracked(self, keys: Column) -> Column:
        if self._keys is None:
            macs, addresses = np.array(list(self._habits), np.uint64).T
            self._keys = np.zeros(1 << 16, bool)
            self._keys[np.append(key_of(macs), key_of(macs, addresses)) >> np.uint64(48)] = True
        return self._keys.take((keys >> np.uint64(48)).view(np.int64))

    def _summary_of(self, host: Host, time: int) -> _Summary | None:
        device = _device_of(host)
        if device not in self._summaries:
            if device not in self._habits:
                if len(self._habits) >= MOST_DEVICES:
                    return None
                self._habits[device], self._keys = Habits(self._watched, self._watched), None
            self._summaries[device] = _Summary(host, time, np.zeros(len(self.features), np.float32))
        return self._summaries[device]

    def end_period(self, second: int, in_incident: Callable[[int], bool]) -> list[Verdict]:
        """Judges the traffic up to this second, and learns from it."""
        verdicts = []
        for device, summary in self._summaries.items():
            habits = self._habits[device]
            habits.catch_up(self._watched)
            if in_incident(summary.host.address or 0):
                continue
            figures = _figures(summary, habits)
            if verdict := self._judge(summary, habits, figures, second):
                verdicts.append(verdict)
            else:
                usual = dict(zip(self.features, summary.features.tolist(), strict=True)) | figures
                habits.learn(usual, figures, list(map(_place, summary.uploads)))
        self._summaries.clear()
        self.period_end = None
        return verdicts

    def _grow_older(self, periods: int) -> None:
        hour_ends = (self._watched + periods) // _LONGEST_GAP > self._watched // _LONGEST_GAP
        self._watched += periods
        if not hour_ends or len(self._habits) < MOST_DEVICES:
            return
        for device, habits in list(self._habits.items()):
            # When places are scarce a device keeps its own for longer, the more it has been seen: six hours to a month.
            if self._watched - habits.last_active > 36 * min(habits.active or 1, 120):
                del self._habits[device]
                self._keys = None

    def _judge(self, summary: _Summary, habits: Habits, figures: dict[str, float], second: int) -> Verdict | None:
        if not habits.is_known(self._watched) or len(habits.places) >= MOST_PLACES:
            return None
        leaps = [
            Finding(name, figures[name], habits.usual(name) or 0)
            for name, floor in FLOORS.items()
            if figures[name] >= max(floor, LEAP * habits.peak(_PEAK_OF.get(name, name)))
        ]
        if not leaps:
            return None
        new = {Host(to): size for to, size in summary.uploads.items() if _place(to) not in habits.places}
        uploading = leaps[0].feature == "bytes_to_new_places"
        return Verdict(
            second=second,
            time=(second + 1) * SECOND + summary.offset,
            first_seen=summary.first_seen,
            last_seen=summary.last_seen,
            kind="anomaly",
            detector="baseline",
            subject=summary.host.address,
            source=Side.of(summary.host, summary.packets),
            target=Side(Counter(new if uploading else {})),
            packets=summary.packets,
            protocol=None,
            support=CERTAIN,
            confidence=_CONFIDENCE,
            findings=lambda: leaps,
        )

    def use_features(self, features: Sequence[str]) -> None:
        if features != self.features:
            self.features = features
            for summary in self._summaries.values():
                summary.features = np.zeros(len(features), np.float32)

    def saved(self) -> list[tuple[int, int, SavedHabits]]:
        return [(*device, habits.saved(self._watched)) for device, habits in self._habits.items()]

    def restore(self, saved: list[tuple[int, int, SavedHabits]]) -> None:
        saved = saved[:MOST_DEVICES]
        self._habits = {(mac, address): Habits.restored(habits, self._watched) for mac, address, habits in saved}
        self._keys = None


def _place(address: int) -> int:
    """Services move between neighbouring addresses, so a place is an IPv4 /16 or an IPv6 /32."""
    return address >> 96 if address >> 64 else address >> 16


def _figures(summary: _Summary, habits: Habits) -> dict[str, float]:
    return {
        "bytes_uploaded": summary.uploads.total(),
        "bytes_to_new_places": sum(size for to, size in summary.uploads.items() if _place(to) not in habits.places),
        "hosts_contacted": len(summary.peers),
        "flows_started": summary.flows,
    }
