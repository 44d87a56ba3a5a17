"""Marks the packets of MQTT connections, and keeps notes on the few that need more than a mark."""

from collections import OrderedDict, deque
from collections.abc import Collection

from peewit.columns import Column
from peewit.decode import marks as mark
from peewit.decode.marks import Marks
from peewit.decode.mqtt.messages import APPLICATION_DATA, CONNACK, HANDSHAKE, OPENS_WITH_CONNECT, PUBLISH, read_message
from peewit.decode.mqtt.notes import Note
from peewit.decode.mqtt.ports import TLS_PORT, Ports
from peewit.decode.mqtt.routine import Runs
from peewit.decode.mqtt.segments import Segment, Segments
from peewit.decode.mqtt.sessions import Refusals, Session, remember
from peewit.decode.mqtt.stream import Stream
from peewit.decode.mqtt.telling import sift
from peewit.decode.packets import FIN, RST, SYN, Packets, Payloads

MOST_STREAMS = 4096  # from clients; one that is forgotten is joined again midway
_MOST_OPENING = _MOST_CLOSED = 512


class MqttReader:
    def __init__(self, ports: Collection[int]) -> None:
        self.ports = Ports(ports)
        self.notes: deque[tuple[Note, ...]] = deque()  # for each packet marked NOTED, in order, until they are taken
        self.streams: OrderedDict[int, tuple[Stream, Session]] = OrderedDict()
        self._opening: OrderedDict[int, int] = OrderedDict()  # the number that each client's first byte will have
        self._closed: OrderedDict[int, tuple[int, Session]] = OrderedDict()  # with where the client's bytes ended
        self.refusals = Refusals()
        self.has_seen_any = False
        self._packets = 0  # in earlier batches

    def mark(self, packets: Packets, payloads: Payloads, tcp: Column, likely: Column, found: Marks) -> None:
        """`tcp` says which packets are TCP; `likely` are the rows whose payload begins as a CONNECT does."""
        rows, from_client = self.ports.select(packets, payloads, tcp, likely)
        if len(rows):
            self.has_seen_any = True
            tls_port = None if TLS_PORT in self.ports.plain else TLS_PORT
            connected, telling = sift(packets, payloads, rows, from_client, tls_port)
            found.marks[connected] |= mark.MQTT
            if telling:
                found.messages[telling.row] = telling.publishes
                if not telling.is_all_routine_outside(self.streams):
                    self._follow(Segments(packets, payloads, telling), found)
        self._packets += len(packets)

    def _follow(self, segments: Segments, found: Marks) -> None:
        runs, noted = Runs(segments.later), dict[int, list[Note]]()
        for segment in segments.to_visit(self.streams):
            if segment.routine:
                if known := self.streams.get(segment.key):
                    self._pass_run(segments, segment, *known, found)
            elif segment.flags & SYN:
                remember(self._opening, segment.key, segment.ack, _MOST_OPENING)
            else:
                self._visit(segments, segment, runs, found, noted)
                if segment.run > 1:
                    known = self.streams.get(segment.key)
                    for follower in segments.bulk(segment, known[0] if known else Stream(0, False, False)):
                        self._visit(segments, follower, runs, found, noted)
        rows = sorted(noted)
        found.marks[rows] |= mark.NOTED
        self.notes.extend(tuple(noted[row]) for row in rows)

    def _visit(
        self, segments: Segments, segment: Segment, runs: Runs, found: Marks, noted: dict[int, list[Note]]
    ) -> None:
        notes: list[Note] = []
        if segment.length and segment.from_client:
            runs.row = segment.place
            self._read(segment, segments.payload(segment), runs, found, notes)
        elif segment.length and not segment.tls:
            self._read_answer(segment, segments.payload(segment), found, notes)
        if segment.flags & (FIN | RST):
            self._close(segment, found, notes)
        if notes:
            noted[segment.row] = notes

    def _read_answer(self, segment: Segment, data: bytes, found: Marks, notes: list[Note]) -> None:
        session = self._session(segment)
        if session.answered or not (answer := read_message(data, 0, 5, False)) or answer.type != CONNACK:
            return
        # Without the CONNECT before it, it may be part of a payload.
        is_answer = session.first_seq is not None or answer.size == segment.length
        if is_answer and session.is_refused(answer, notes):
            found.refusals[segment.row] = self._is_guess(segment, session)

    def _pass_run(self, segments: Segments, first: Segment, stream: Stream, session: Session, found: Marks) -> None:
        if first.tls and session.went_on_at is None:
            for row, time, ack in segments.beginning(first):
                session.speaks_under_tls(self._packets + row, time, ack, first.length)
        if not stream.pass_routine(first.seq, first.seq + first.length & 0xFFFFFFFF, first.run_end):
            found.messages[first.row] = 0
            for row, seq, end in segments.followers(first):
                if stream.pass_routine(seq, end, first.run_end):
                    break
                found.messages[row] = 0

    def _read(self, segment: Segment, data: bytes, runs: Runs, found: Marks, notes: list[Note]) -> None:
        known = self.streams.get(segment.key)
        goes_on = known and (known[0].continues_at(segment.seq) or known[1].first_seq == segment.seq)
        if not goes_on and self._opens(segment, data):
            known = self._open(segment, data, found)
        elif not known:
            if self._closed.get(segment.key, (None,))[0] == segment.seq + segment.length & 0xFFFFFFFF:
                return  # sent again
            known = Stream(segment.seq, False, segment.tls), Session()
            remember(self.streams, segment.key, known, MOST_STREAMS)
        stream, session = known
        if not (messages := stream.read(segment.seq, data, segment.length, None if stream.tls else runs)):
            return
        if stream.tls:
            if data[:1] == bytes([APPLICATION_DATA]):
                session.speaks_under_tls(self._packets + segment.row, segment.time, segment.ack, segment.length)
            count = sum(message.times for message in messages if message.type == PUBLISH)
        else:
            count = session.of_client(messages, segment.sampled, notes)
        found.messages[segment.row] = min(count, 0xFFFF)

    def _is_guess(self, refusal: Segment, session: Session) -> bool:
        return self.refusals.is_guess(refusal.recipient, refusal.time, session.credentials, session.login_size)

    def _opens(self, segment: Segment, data: bytes) -> bool:
        if self._opening and self._opening.pop(segment.key, -1) == segment.seq:
            return True
        return bool(OPENS_WITH_CONNECT.match(data)) or (segment.tls and data[:2] == b"\x16\x03" and data[5:6] == b"\1")

    def _open(self, segment: Segment, data: bytes, found: Marks) -> tuple[Stream, Session]:
        session = Session(segment.seq)
        tls = data[:1] == bytes([HANDSHAKE]) or (segment.tls and not OPENS_WITH_CONNECT.match(data))
        if segment.port == TLS_PORT:
            # Features take each connection to this port for a login. It has not failed until it is seen to.
            found.marks[segment.row] |= mark.LOGIN_ACCEPTED
        known = Stream(segment.seq, not data[:1].isalpha(), tls), session  # a letter begins some other protocol
        remember(self.streams, segment.key, known, MOST_STREAMS)
        return known

    def _session(self, segment: Segment) -> Session:
        known = self.streams.get(segment.key) or self._closed.get(segment.key)
        return known[1] if known else Session()

    def _close(self, segment: Segment, found: Marks, notes: list[Note]) -> None:
        session, end = self._session(segment), segment.seq + segment.length & 0xFFFFFFFF
        if session.first_seq is not None:
            found.marks[segment.row] |= mark.MQTT
        elif segment.flags & RST:
            return  # as likely a scan's, or a flood's
        number = self._packets + segment.row
        refused = not segment.from_client and session.is_refused_under_tls(number, segment.time, end)
        if refused and self._is_guess(segment, session):
            found.refusals[segment.row] = 1
            found.marks[segment.row] |= mark.LOGIN_TRY
        session.closes(segment.from_client, not segment.flags & RST, [] if segment.tls else notes)
        if segment.from_client:
            self.streams.pop(segment.key, None)
            remember(self._closed, segment.key, (end, session), _MOST_CLOSED)
        elif segment.flags & RST and segment.key in self.streams:
            del self.streams[segment.key]
            remember(self._closed, segment.key, (segment.ack, session), _MOST_CLOSED)
