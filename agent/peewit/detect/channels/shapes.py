"""Measures channels at their checkpoints. Each measure is computed for all of them at once, when first asked for."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from peewit.addresses import Host, whole
from peewit.columns import Column
from peewit.detect.channels import tracking
from peewit.detect.channels.baseline import Route, Service
from peewit.detect.channels.tracking import LARGE_UPLOAD, LEAST_EXCHANGES, RECENT, Checkpoints, Records, unpack
from peewit.devices.peers import Parties
from peewit.flows.records import CLIENT, SERVER, Flows

_SHORT_REPLY, _LONGEST_JOB = 200, 4000  # bytes
_ALIKE = 0.1
# More than one visit: so many repeats over so many seconds, or the fewest at a steady pace.
_LASTING = (5, 15), (3, 45)
_FEWEST_REPEATS, _STEADILY_FOR, _STEADY = 2, 120, 0.2
_LONGEST_VISIT = 8  # exchanges
_RARELY = 3 * 3600  # seconds between exchanges
_STUN_BYTES, _UPLOAD_SHARE, _SOON = 1000, 0.8, 120  # in an exchange; of all bytes; seconds
_PROBATION = 3  # days after the first
_FLOOD_CONNECTIONS, _FLOOD_PACKETS = 8, 100  # a second


class Ends(NamedTuple):
    device_id: int  # zero if the inventory does not list it
    device: Host
    peer: Host
    route: Route


class Shapes:
    def __init__(self, checkpoints: Checkpoints, records: Records, flows: Flows, parties: Parties) -> None:
        """There is one record for each checkpoint."""
        self.checkpoints, self.records, self.flows, self._parties = checkpoints, records, flows, parties
        self._count = np.minimum(checkpoints.exchanges, RECENT)

    def only(self, rows: Column) -> "Shapes":
        return Shapes(self.checkpoints[rows], self.records[rows], self.flows, self._parties)

    def ends(self, row: int) -> Ends:
        flows, parties, at, is_inbound = (
            self.flows,
            self._parties,
            self.records.row.item(row),
            self.records.is_inbound.item(row),
        )
        own, other = (SERVER, CLIENT) if is_inbound else (CLIENT, SERVER)
        device = Host(whole(flows.highs[own].item(at), flows.lows[own].item(at)), flows.macs[own].item(at))
        address = whole(flows.highs[other].item(at), flows.lows[other].item(at))
        service = Service(flows.protocol.item(at), flows.ports[SERVER].item(at), is_inbound)
        route = Route(address, parties.domain[at], parties.inside[other].item(at), service)
        return Ends(parties.devices[own].item(at), device, Host(address, flows.macs[other].item(at)), route)

    @property
    def parties(self) -> list[tuple[int | None, int | None]]:
        return [(ends.device.address, ends.peer.address) for ends in map(self.ends, range(len(self.records)))]

    @cached_property
    def is_named(self) -> Column:
        return self._parties.domain_key.take(self.records.row) != 0

    @cached_property
    def is_local(self) -> Column:
        return self._parties.inside[SERVER].take(self.records.row)

    @cached_property
    def is_udp(self) -> Column:
        return self.flows.is_udp.take(self.records.row)

    @cached_property
    def is_routine(self) -> Column:
        """It lasted while its device was being learned, or has been in use on several days since."""
        return (self.checkpoints.while_learning > 0) | (self.checkpoints.days >= _PROBATION)

    @cached_property
    def may_be_routine(self) -> Column:
        """It is a remote session, or repeats itself and is no large upload."""
        is_small = (self.checkpoints.sent < LARGE_UPLOAD) & ~self.is_fast_upload
        return self.is_session | ((self.checkpoints.exchanges >= LEAST_EXCHANGES) & is_small)

    @cached_property
    def is_session(self) -> Column:
        return self.records.is_login & (self.checkpoints.sent > 0) & (self.checkpoints.received > 0)

    @cached_property
    def is_stun(self) -> Column:
        """A device asks one server after another for its public address, and keeps that address alive."""
        return self.records.on_stun_port & (self._typical_size <= _STUN_BYTES)

    @cached_property
    def is_upload(self) -> Column:
        return self.upload_share >= _UPLOAD_SHARE

    @cached_property
    def is_fast_upload(self) -> Column:
        """It is about to be a large one."""
        return self.is_upload & (self.checkpoints.sent * _SOON >= LARGE_UPLOAD * self.checkpoints.duration)

    @cached_property
    def lasts(self) -> Column:
        """It is more than one visit, and is used more often than a look for updates."""
        repeats, duration = self.repeats, self.checkpoints.duration
        is_repeated = (repeats == _FEWEST_REPEATS) & (duration >= _STEADILY_FOR) & (self.jitter <= _STEADY)
        for count, seconds in _LASTING:
            is_repeated |= (repeats >= count) & (duration >= seconds)
        return is_repeated & (self.interval <= _RARELY)

    def rhythm(self, row: int) -> tuple[float, float, float]:
        return self.interval.item(row), self.typical_sent.item(row), self.typical_received.item(row)

    @cached_property
    def is_flood(self) -> Column:
        """The flow model reports those."""
        is_barrage = (self.checkpoints.packets >= _FLOOD_PACKETS * self.checkpoints.exchanges) & (
            self.checkpoints.received == 0
        )
        if is_barrage.any():
            is_barrage &= self.answered_share == 0
        return (self.connections_an_exchange >= _FLOOD_CONNECTIONS) | is_barrage

    @cached_property
    def _packed(self) -> Column:
        """Stored a column at a time, as is all that derives from it: sums along short rows are far slower."""
        return np.asfortranarray(self.checkpoints.recent)

    def _recent(self, field: tuple[int, int]) -> Column:
        return unpack(self._packed, field).astype(np.float32)

    def _share(self, which: Column) -> Column:
        return _count_each(which) / self._count

    def _typical(self, sizes: Column) -> Column:
        """Zero where there rarely is any."""
        sizes = sizes * self._is_after_login
        return _median(sizes) * (_count_each(sizes) * 4 > _count_each(self._is_after_login))

    @cached_property
    def _follows_pause(self) -> Column:
        return self._gaps > self.interval[:, None] / 3

    @cached_property
    def _is_after_login(self) -> Column:
        """All exchanges from the first pause on. Those before it are a handshake and a login."""
        since_pause: Column = np.logical_or.accumulate(self._follows_pause[:, ::-1], axis=1)[:, ::-1]
        since_pause[:, 0] = True
        return since_pause

    @cached_property
    def _sent(self) -> Column:
        return self._recent(tracking.SENT)

    @cached_property
    def _received(self) -> Column:
        return self._recent(tracking.RECEIVED)

    @cached_property
    def _sizes(self) -> Column:
        return self._sent + self._received

    @cached_property
    def _gaps(self) -> Column:
        return self._recent(tracking.GAP).astype(np.float64)

    @cached_property
    def interval(self) -> Column:
        """Each gap weighs as much as it is long, so that an exchange which spills into the next second is harmless."""
        return (self._gaps**2).sum(axis=1) / np.maximum(self._gaps.sum(axis=1), 1)

    @cached_property
    def repeats(self) -> Column:
        """The parts of one longer visit, which follow each other quickly, do not count, until they are many."""
        visits = _count_each(self._follows_pause)
        return np.maximum(visits, np.minimum(self.checkpoints.exchanges // _LONGEST_VISIT, RECENT))

    @cached_property
    def jitter(self) -> Column:
        off = np.maximum(abs(self._gaps - self.interval[:, None]) - 1, 0)  # a second is lost to rounding
        return (off * self._gaps).sum(axis=1) / np.maximum((self._gaps**2).sum(axis=1), 1)

    @cached_property
    def typical_sent(self) -> Column:
        return self._typical(self._sent)

    @cached_property
    def typical_received(self) -> Column:
        return self._typical(self._received)

    @cached_property
    def _typical_size(self) -> Column:
        return _median(self._sizes)

    @cached_property
    def unasked_upload(self) -> Column:
        """What it sends of its own accord. A shell also sends much, but when it is told to."""
        return self.typical_sent * (self._commands == 0) * self.is_upload

    @cached_property
    def mean_received(self) -> Column:
        return self._received.sum(axis=1) / self._count

    @cached_property
    def alike_share(self) -> Column:
        return self._count_alike(self._sizes > 0) / self._count

    @cached_property
    def download_ratio(self) -> Column:
        """A first stage of malware fetches the rest, and from then on only asks for orders."""
        since = self._sizes[:, : RECENT // 2].max(axis=1)
        return np.maximum(self._received.max(axis=1) / np.maximum(since, _SHORT_REPLY), 1)

    @cached_property
    def upload_share(self) -> Column:
        totals = self.checkpoints
        return totals.sent / np.maximum(totals.sent + totals.received, 1)

    @cached_property
    def connections_an_exchange(self) -> Column:
        return self.checkpoints.connections / self._count

    @cached_property
    def is_kept(self) -> Column:
        """Its exchanges mostly go over connections that were open already."""
        return self.connections_an_exchange < 0.5

    @cached_property
    def call_rate(self) -> Column:
        """Polling is ordinary within the home. And a short spell of calls gives no rate yet."""
        is_answered = (self._recent(tracking.IS_ANSWERED) > 0) & (self._received > 0)
        calls = self._count_alike((self._recent(tracking.CONNECTIONS) > 0) & is_answered)
        counts = (calls > RECENT // 2) & (self.checkpoints.duration >= _STEADILY_FOR) & ~self.is_local
        return calls * counts * 60 / np.maximum(self._gaps.sum(axis=1), 1)

    @cached_property
    def answered_share(self) -> Column:
        return self._share(self._recent(tracking.IS_ANSWERED))

    @cached_property
    def _is_led_by_peer(self) -> Column:
        return self._recent(tracking.IS_LED_BY_PEER) > 0

    @cached_property
    def led_by_peer_share(self) -> Column:
        return self._share(self._is_led_by_peer)

    @cached_property
    def _commands(self) -> Column:
        is_short = (self._received > 0) & (self._received <= _SHORT_REPLY)
        return _count_each(self._is_led_by_peer & is_short & (self._sent > 2 * self._received))

    @cached_property
    def commanded_share(self) -> Column:
        """Any app is asked for something now and then."""
        return self._commands * (self._commands > 3) / self._count

    @cached_property
    def _is_pushed(self) -> Column:
        return (
            self._is_led_by_peer
            & (self._sent == 0)
            & (self._received > _SHORT_REPLY)
            & (self._received <= _LONGEST_JOB)
        )

    @cached_property
    def _is_acknowledged(self) -> Column:
        is_brief = (self._received > 0) & (self._received <= _SHORT_REPLY)
        return is_brief & (self._sent > self._received) & ~self._is_led_by_peer

    @cached_property
    def pushed_share(self) -> Column:
        return self._share(self._is_pushed)

    @cached_property
    def acknowledged_share(self) -> Column:
        return self._share(self._is_acknowledged)

    @cached_property
    def two_forms_share(self) -> Column:
        """A pool pushes jobs of one size, and its miner sends results of another. Zero unless both recur."""
        if not ((self.pushed_share > 0) & (self.acknowledged_share > 0)).any():
            return np.zeros(len(self._count))
        jobs, results = (self._count_alike(which) for which in (self._is_pushed, self._is_acknowledged))
        return (jobs + results) * (np.minimum(jobs, results) > 1) / self._count

    def _count_alike(self, which: Column) -> Column:
        """How many of these exchanges are about as large as their median."""
        typical = _median(self._sizes * which)[:, None]
        return _count_each(which & (abs(self._sizes - typical) <= typical * _ALIKE))

    @cached_property
    def largest_received(self) -> Column:
        return self._received[:, : RECENT // 4].max(axis=1)


def _count_each(values: Column) -> Column:
    """How many in each row are not zero."""
    return np.add.reduce(values.astype(bool, copy=False).view(np.uint8), axis=1, dtype=np.uint8).astype(np.intp)


def _median(values: Column) -> Column:
    """Of those in each row that are not zero: a request and its reply may fall into different seconds."""
    above = np.maximum(_count_each(values) - 1, 0) // 2
    return np.sort(values, axis=1)[np.arange(len(values)), RECENT - 1 - above]
