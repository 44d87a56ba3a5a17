"""Judges channels at their checkpoints: against the baseline of a device that has been learned, else by shape alone."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from peewit.categories import Severity
from peewit.columns import SECOND, Column
from peewit.decode.packets import PROTOCOL_NAMES
from peewit.detect.base import Detector
from peewit.detect.channels.baseline import ChannelBaseline, Route, SavedBaseline, network_of
from peewit.detect.channels.catalogue import BEACON, LONG_CONNECTION, MINER, NEW_CHANNEL, PURPOSE, UPLOAD, NewChannel
from peewit.detect.channels.droppers import ProgramDownloads
from peewit.detect.channels.evidence import evidence
from peewit.detect.channels.records import channel_records
from peewit.detect.channels.shapes import Ends, Shapes
from peewit.detect.channels.sockets import SharedSockets
from peewit.detect.channels.tracking import LEAST_EXCHANGES, OPEN, PEER_TO_PEER, RECENT, SUSPECT, ChannelTable
from peewit.detect.channels.wording import contrast, description
from peewit.detect.detection import CERTAIN, KINDS, Detection, Finding, Pause, Side
from peewit.detect.direct import CONFIDENCE
from peewit.detect.trees import Prediction, Trees
from peewit.devices.device import Device
from peewit.devices.inventory import Inventory
from peewit.devices.periods import DAY, PERIOD
from peewit.flows.window import Window
from peewit.keys import Groups, contains, key_of
from peewit.lru import Lru
from peewit.tables import NEVER

_MAX_REPORTS = 1024
_TOGETHER = 3600  # seconds within which a device's suspicious channels are one incident
_SLOW_UPLOAD, _ALIKE = 3600, 2  # seconds; a ratio to a usual channel
_MOVED_AFTER = 6 * 3600  # seconds
_PAUSE = 3 * 3600  # seconds, after which a `low` report is not repeated
_BETWEEN_DOUBTS = 14 * 86400  # seconds from one `low` report of a device to the next
_FETCHED = "It had just fetched a program from there."
_RESTLESS = "It often tries new things, as a phone or computer does."
_AFTER_PROGRAM = Prediction("c2", CONFIDENCE, [Finding("programs_fetched", 1, 0)])


class _Saved(BaseModel):
    model_config = ConfigDict(defer_build=True)

    baselines: dict[int, SavedBaseline] = {}  # by device id


class _Report(NamedTuple):
    prediction: Prediction
    severity: Severity
    contrast: str = ""  # with the device's past, in words
    incident: int = 0  # the second of the first report that it belongs with
    second: int = 0  # when it was last reported
    packets: int = 0  # that its channel had had by then


class ChannelDetector(Detector):
    name = "channels"

    def __init__(self, trees: Trees) -> None:
        self._trees, self._channels, self._sockets = trees, ChannelTable(), SharedSockets()
        self._downloads = ProgramDownloads()
        self.tables = [self._channels.table, self._sockets.table, self._downloads.table]
        self._baselines: dict[int, ChannelBaseline] = {}  # by device id
        self._reports = Lru[int, _Report](_MAX_REPORTS)  # by the channel's key
        self._incidents = Lru[tuple[int | None, str | None], int](_MAX_REPORTS)  # the latest, by source and kind

    def detect(self, window: Window, inventory: Inventory) -> Iterable[Detection | Pause]:
        for device_id in self._baselines.keys() - inventory.devices.keys():
            del self._baselines[device_id]
        if not len(window.flows) or not len(records := channel_records(window.flows, inventory)):
            return []
        checkpoints, settled = self._channels.update(records)
        asked = checkpoints.record if checkpoints else settled[:0]
        shares_socket = self._sockets.update(window.flows, records, settled, asked)
        shapes = Shapes(checkpoints, records[asked], window.flows, inventory.parties) if checkpoints else None
        after_programs = self._downloads.update(window.flows, shapes)
        if not shapes:
            return []
        by_shape = self._judge_shapes(shapes) | dict.fromkeys(after_programs.tolist(), _AFTER_PROGRAM)
        if not len(worth := self._worth_checking(shapes, by_shape, shares_socket)):
            return []
        # No measure is computed for the rest.
        predictions = [by_shape.get(at) for at in worth.tolist()]
        return self._check_all(window, shapes.only(worth), predictions, shares_socket.take(worth), inventory)

    def _check_all(
        self,
        window: Window,
        shapes: Shapes,
        by_shape: list[Prediction | None],
        shares_socket: Column,
        inventory: Inventory,
    ) -> Iterator[Detection | Pause]:
        standing, period = self._channels.table["standing"], None
        for row, prediction in enumerate(by_shape):
            slot, second = shapes.checkpoints.slot.item(row), shapes.checkpoints.second.item(row)
            if second // PERIOD != period:  # `end_period` may take back what the one before has taught
                period = second // PERIOD
                yield Pause(second)
            if shares_socket[row] and standing[slot] == OPEN:
                standing[slot] = PEER_TO_PEER
            if standing[slot] != PEER_TO_PEER and (report := self._check(shapes, row, prediction, inventory)):
                yield _detection(window, shapes, row, report)

    def end_period(self, second: int, inventory: Inventory) -> Iterable[Detection]:
        for device_id, peers in inventory.opponents.items():
            if baseline := self._baselines.get(device_id):
                baseline.bar(peers, inventory.watched.at(second))
        return ()

    def is_restless(self, device: Device, now: int) -> bool:
        """Whether it keeps trying new things. `now` is in watched periods."""
        baseline = self._baselines.get(device.id)
        return baseline is not None and baseline.variety.is_restless(now, now - device.appeared)

    def _judge_shapes(self, shapes: Shapes) -> dict[int, Prediction]:
        """Baselines say nothing of a computer or of a device that is still being learned, nor whether a new server in
        the home is welcome."""
        has_baseline = shapes.records.is_learned & (~shapes.is_local | shapes.is_routine)
        rows = (shapes.checkpoints.has_shape & ~has_baseline & ~shapes.records.is_inbound).nonzero()[0]
        is_kept, predictions = shapes.is_kept.take(rows), dict[int, Prediction]()
        for some, catalogues in (rows[~is_kept], [BEACON]), (rows[is_kept], [LONG_CONNECTION, MINER]):
            if len(some):
                judged = shapes if len(some) == len(has_baseline) else shapes.only(some)
                for catalogue in catalogues:
                    predictions |= {some.item(row): one for row, one in self._trees.predict(catalogue, judged).items()}
        return {row: prediction for row, prediction in predictions.items() if not shapes.is_stun[row]}

    def _worth_checking(self, shapes: Shapes, by_shape: dict[int, Prediction], shares_socket: Column) -> Column:
        slots, is_suspect = shapes.checkpoints.slot, shapes.checkpoints.is_mining.copy()
        is_suspect[list(by_shape)] = True
        is_suspect = contains(slots[is_suspect], slots) | (self._channels.table["standing"].take(slots) == SUSPECT)
        is_worth: Column = is_suspect | shapes.records.is_profiled
        if shapes.records.is_profiled.any():
            is_worth[self._bare_touches(shapes, is_suspect | shares_socket)] = False
        return is_worth.nonzero()[0]

    def _bare_touches(self, shapes: Shapes, is_notable: Column) -> Column:
        """The checkpoints that `_check` would neither learn from nor report, as are nearly all of a scan's."""
        checkpoints, records = shapes.checkpoints, shapes.records
        is_notable = is_notable | (checkpoints.exchanges >= LEAST_EXCHANGES)
        if is_notable.all():
            return np.empty(0, np.intp)
        is_notable |= checkpoints.upload_doubled | shapes.is_routine | shapes.is_session | shapes.is_flood
        is_notable |= records.is_answered & ~shapes.is_local
        is_notable |= self._channels.table["standing"].take(checkpoints.slot) != OPEN
        is_notable |= contains(np.fromiter(self._reports, np.uint64), records.key)
        # What a channel's earlier checkpoint finds may bear on its later ones.
        is_notable_slot = np.zeros(len(self._channels.table["standing"]), bool)
        is_notable_slot[checkpoints.slot[is_notable]] = True
        rows = (records.is_profiled & ~is_notable_slot.take(checkpoints.slot)).nonzero()[0]
        # A device's first in each period is still checked, so that old entries of its baseline expire.
        periods = (checkpoints.second.take(rows) // PERIOD).view(np.uint64)
        return np.delete(rows, Groups(key_of(shapes.records.device.take(rows), periods)).leaders)

    def _check(self, shapes: Shapes, row: int, by_shape: Prediction | None, inventory: Inventory) -> _Report | None:
        """Learns from a checkpoint, and gives what there is to report of its channel."""
        standing, slot, key = (
            self._channels.table["standing"],
            shapes.checkpoints.slot[row],
            shapes.records.key.item(row),
        )
        ends, second = shapes.ends(row), shapes.checkpoints.second.item(row)
        now = inventory.watched.at(second)
        baseline = self._baseline_of(ends.device_id, now) if shapes.records.is_profiled[row] else None
        age = now - inventory.devices[ends.device_id].appeared if baseline else 0
        # Learning takes less than a day, so a nightly backup may come for the first time just after it.
        is_routine = shapes.is_routine[row] or (age < DAY and shapes.checkpoints.upload_doubled[row])
        is_routine = is_routine or (baseline and now < baseline.learning_until and shapes.may_be_routine[row])
        may_be_usual = standing[slot] == OPEN and not (baseline and baseline.is_barred(ends.route))
        is_usual = (
            baseline is not None
            and may_be_usual
            and (is_routine or baseline.is_usual(ends.route) or _has_moved_here(baseline, shapes, row, ends.route, now))
        )
        is_new = baseline is not None and shapes.records.is_learned[row] and not is_usual

        report = known = self._reports.get(key)
        is_old_doubt = known and known.severity == "low" and second - known.second > _PAUSE
        # Other detectors report miners that can be read, and floods.
        if shapes.checkpoints.is_mining[row] or (shapes.is_flood[row] and not known) or is_old_doubt:
            standing[slot], report = SUSPECT, None
            self._reports.pop(key, None)
        elif (
            baseline
            and is_new
            and (prediction := self._judge_new(shapes, row, ends, baseline, standing[slot], known))
            and (known or not _is_same_service(baseline, shapes, row, ends.route, now))
        ):
            standing[slot] = SUSPECT
            if baseline.variety.is_restless(now, age):
                report = _Report(prediction, "low", _RESTLESS)
            else:
                report = _Report(prediction, "medium", contrast(prediction.category, baseline, age))
        elif by_shape and standing[slot] == OPEN and not (is_usual and shapes.records.is_learned[row]):
            standing[slot], report = SUSPECT, _Report(by_shape, "low", _FETCHED if by_shape is _AFTER_PROGRAM else "")

        if baseline and standing[slot] == SUSPECT:
            baseline.forget(ends.route)
        elif baseline:
            _learn(baseline, shapes, row, ends.route, (now, age), is_usual)
        if report and report is not known:
            report = self._first_report(report, ends, second) or known
        if not report:
            return None
        self._reports[key] = report._replace(second=second, packets=shapes.checkpoints.packets.item(row))
        return report

    def _baseline_of(self, device_id: int, now: int) -> ChannelBaseline:
        if (baseline := self._baselines.get(device_id)) is None:
            baseline = self._baselines[device_id] = ChannelBaseline()
        baseline.expire(now)
        return baseline

    def _judge_new(
        self, shapes: Shapes, row: int, ends: Ends, baseline: ChannelBaseline, standing: int, known: _Report | None
    ) -> Prediction | None:
        """Of a channel that is not in a learned device's baseline. A call-back may turn out to be more."""
        checkpoints, route = shapes.checkpoints, ends.route
        if shapes.is_session[row]:
            is_first = standing == OPEN and not baseline.is_open_to_all(route)
            return Prediction("intrusion", CONFIDENCE, [Finding("remote_sessions", 1, 0)]) if is_first else None
        if route.is_local or route.service.is_inbound:
            return None
        is_call_back = known is not None and known.prediction.category == "c2"
        channel = NewChannel(shapes, row, route, baseline, self._baselines.values())
        is_upload = checkpoints.upload_doubled[row] and shapes.is_upload[row] and (is_call_back or standing == OPEN)
        if is_upload and checkpoints.duration[row] > _SLOW_UPLOAD:  # a routine that has moved adds up in the end
            is_upload = baseline.unlikeness(route, *shapes.rhythm(row)) > _ALIKE
        if is_upload and (prediction := self._trees.classify(UPLOAD, channel)):
            return prediction
        if is_call_back and checkpoints.has_shape[row] and shapes.is_kept[row]:
            return self._trees.classify(MINER, shapes.only(np.array([row])))
        lasts = standing == OPEN and shapes.lasts[row] and not (shapes.is_fast_upload[row] or shapes.is_stun[row])
        # A device retries a server that is down, however rarely it needs it. No orders come from such a one.
        is_outage = shapes.answered_share[row] < 0.5 and baseline.variety.knows(route.domain)
        if lasts and not is_outage and (prediction := self._trees.classify(NEW_CHANNEL, channel)):
            return prediction._replace(category=(self._trees.classify(PURPOSE, channel) or prediction).category)
        return None

    def _first_report(self, report: _Report, ends: Ends, second: int) -> _Report | None:
        """An old incident that is still open must not swallow a new compromise, and doubts are voiced rarely."""
        source = ends.peer if ends.route.service.is_inbound else ends.device
        key = source.address, None if report.severity == "low" else report.prediction.category
        since = second - self._incidents.get(key, NEVER)
        if since > (_BETWEEN_DOUBTS if report.severity == "low" else _TOGETHER):
            self._incidents[key] = second
        elif since > _TOGETHER:
            return None
        return report._replace(incident=self._incidents[key])

    def state(self) -> Any:
        baselines = {device_id: baseline.saved() for device_id, baseline in self._baselines.items()}
        return _Saved.model_construct(baselines=baselines).model_dump(mode="json")

    def restore(self, state: Any) -> None:
        saved = _Saved.model_validate(state).baselines
        self._baselines = {device: ChannelBaseline.restored(one) for device, one in saved.items()}


def _is_same_service(baseline: ChannelBaseline, shapes: Shapes, row: int, route: Route, now: int) -> bool:
    """A remote session and a large upload are reported whatever they resemble."""
    if shapes.is_session[row] or shapes.checkpoints.upload_doubled[row]:
        return False
    return baseline.is_same_service(
        route, shapes.rhythm(row), now - shapes.checkpoints.duration.item(row) // PERIOD, now
    )


def _has_moved_here(baseline: ChannelBaseline, shapes: Shapes, row: int, route: Route, now: int) -> bool:
    """Once it has stood in for a silent server for hours, it is learned. One odd exchange then makes no call-back."""
    has_settled = shapes.checkpoints.duration[row] >= _MOVED_AFTER and shapes.checkpoints.exchanges[row] >= RECENT
    return has_settled and _is_same_service(baseline, shapes, row, route, now)


def _learn(
    baseline: ChannelBaseline, shapes: Shapes, row: int, route: Route, time: tuple[int, int], is_usual: bool
) -> None:
    checkpoints, (now, age) = shapes.checkpoints, time
    if is_usual and (
        shapes.is_routine[row] or checkpoints.upload_doubled[row] or checkpoints.exchanges[row] >= LEAST_EXCHANGES
    ):
        baseline.learn(
            route, now, shapes.rhythm(row), checkpoints.exchanges[row] <= RECENT, shapes.answered_share[row] < 0.5
        )
    if route.is_local:
        return
    if shapes.records.is_answered[row]:
        baseline.variety.note(route.domain or route.service.port, now, age)
        if not route.domain:
            baseline.note_contact(route, now)
            baseline.variety.note_network(network_of(route.address), now, age)
    if checkpoints.upload_doubled[row]:
        baseline.note_upload(route, now, checkpoints.sent.item(row))


def _detection(window: Window, shapes: Shapes, row: int, report: _Report) -> Detection:
    checkpoints, flows, at, ends = shapes.checkpoints, window.flows, shapes.records.row[row], shapes.ends(row)
    second, last_seen, service = checkpoints.second.item(row), flows.last_seen.item(at), ends.route.service
    source, target = (ends.peer, ends.device) if service.is_inbound else (ends.device, ends.peer)
    category, words = KINDS[report.prediction.category], description(report.prediction.category, shapes, row)
    packets = max(checkpoints.packets.item(row) - report.packets, 1)
    findings = evidence(report.prediction.findings, shapes, row)
    detection = Detection(
        second=second,
        time=window.end_of(second) + last_seen - flows.last_clock.item(at),
        first_seen=flows.first_seen.item(at) - checkpoints.duration.item(row) * SECOND,
        last_seen=last_seen,
        kind=category,
        detector=ChannelDetector.name,
        subject=(source.address, report.incident),
        source=Side.of(source, packets),
        target=Side.of(target, packets),
        packets=packets,
        protocol=PROTOCOL_NAMES[service.protocol],
        support=CERTAIN,
        confidence=report.prediction.confidence,
        findings=lambda: findings,
        description=f"{words}. {report.contrast}" if report.contrast else words,
        domain=None if service.is_inbound else ends.route.domain,
        severity=report.severity,
    )
    detection.ports[service.port] = packets
    return detection
