"""Reassembles what clients send, and finds the messages in it.

Only bytes beyond the highest seen so far are read, so a retransmission counts once and a segment that arrives after
its successor is skipped. The captured bytes of each connection are copied end to end, and `walk` finds the messages.
A message belongs to the packet that completes the part of it that is parsed. If the batch ends before that, the
connection keeps those few bytes for the next; otherwise it keeps only the position of its next message.

The reader is *sure* of its place from a connection's first byte, and from any segment that is exactly one likely
message, until the chain of messages breaks. Only then can it call a message malformed.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from peewit.columns import Bool, Column, Columns, Int32, Int64, UInt32
from peewit.decode.packets import gather
from peewit.decode.text import KEPT_BYTES, joined
from peewit.keys import Spans, changes, distinct, running_total
from peewit.protocols.mqtt.framing import Framing
from peewit.protocols.mqtt.walk import MAX_MESSAGES, Runs, find_starts

_USUAL_MESSAGES = MAX_MESSAGES * 7 // 8  # in a piece
_POSITION_BITS = 40  # of each connection's range
_FAR_BEHIND = -(1 << 30)
_SEARCHED = 128  # bytes of a segment in which to look for a start; where there is none, messages are large and few
_LOOKAHEAD = 10  # bytes in which a start can be recognised
_MAX_BLIND = 8  # segments in a row whose messages are estimated though none of their headers was captured


class Streams(Columns):
    """What each connection's reassembly carries from batch to batch."""

    end: UInt32  # the sequence number after the last byte seen
    next_message: Int64  # its position; between batches, counted from `end`
    is_sure: Bool
    pending: Annotated[Column, object]  # the first bytes of a message, while too few have come to parse it
    last_size: Int32  # of the last message, if it published: those that the snap length hides are taken to match
    blind: Int32  # segments estimated since that message


class Segments(Columns):
    """Clients' segments, sorted by connection and then by time."""

    row: Column  # the caller's number for it
    connection: Column
    position: Column  # its low 32 bits are the sequence number
    length: Column
    start: Column  # in the payloads' data
    captured: Column
    follows: Column  # no byte was lost before it


class Messages(Columns):
    segment: Column
    position: Column
    start: Column  # in the reassembled data
    stop: Column  # where the bytes that can be read from there on end
    size: Column  # zero if the header is not credible
    is_sure: Column


class Found(NamedTuple):
    data: Column
    segments: Segments
    messages: Messages
    published: Column  # for each segment, with an estimate of the messages that were not captured


def new_bytes(streams: Streams, segments: Segments) -> Segments:
    """Gives segments their positions in place of sequence numbers, and trims them to what was not seen before."""
    connection = segments.connection
    origins = (2 * np.arange(len(streams)) + 1 << _POSITION_BITS - 1) + streams.end
    streams.next_message += origins
    origin = origins.take(connection)
    segments.position = origin + (segments.position - origin).astype(np.int32)
    reached = origin
    np.maximum(origin[1:], np.maximum.accumulate(segments.position + segments.length)[:-1], out=reached[1:])
    segments.follows = segments.position <= reached
    if np.count_nonzero(old := np.maximum(reached - segments.position, 0)):
        segments.position, segments.length = segments.position + old, segments.length - old
        old = np.minimum(old, segments.captured)
        segments.start, segments.captured = segments.start + old, segments.captured - old
        segments = segments[segments.length > 0]
    return segments


def finish(streams: Streams, segments: Segments) -> None:
    """Prepares the streams for the next batch, once these segments have been read."""
    ends = (2 * np.arange(len(streams)) + 1 << _POSITION_BITS - 1) + streams.end
    ends[segments.connection] = segments.position + segments.length
    streams.end, streams.next_message = ends.astype(np.uint32), np.maximum(streams.next_message - ends, _FAR_BEHIND)


class Reassembler:
    """Reads segments in pieces of bounded memory. A piece with too many messages is wasted work, so each is sized by
    the one before. Where pieces are cut changes no result."""

    def __init__(self, framing: Framing) -> None:
        self._framing, self._piece = framing, _USUAL_MESSAGES  # segments

    def read(self, streams: Streams, segments: Segments, payloads: Column) -> Iterator[Found]:
        while count := len(segments):
            pieces = -(-count // self._piece)
            count = -(-count // pieces)  # of one size, as a small last one would cost as many calls
            if found := _Reassembly(self._framing, streams, segments[:count], payloads).read():
                segments, self._piece = segments[count:], max(count * _USUAL_MESSAGES // (len(found.messages) + 1), 1)
                yield found
            else:
                self._piece = max(count // 4, 1)


class _Reassembly:
    def __init__(self, framing: Framing, streams: Streams, segments: Segments, payloads: Column) -> None:
        self._framing, self._streams, self._segments, self._payloads = framing, streams, segments, payloads
        self._spans = Spans(changes(segments.connection))
        self._connections = segments.connection.take(self._spans.starts)
        self._is_whole = segments.captured == segments.length

        # A pending message's bytes go before its connection's first segment, unless some were lost in between.
        firsts, pending = self._spans.starts, streams.pending.take(self._connections)
        resumed = (pending.astype(bool) & segments.follows.take(firsts)).nonzero()[0]
        texts, before = pending.take(resumed).tolist(), np.zeros(len(segments), np.intp)
        before[firsts.take(resumed)] = sizes = np.fromiter(map(len, texts), np.intp, len(texts))
        self._offsets = running_total(before + segments.captured)
        self._own_offsets = self._offsets[:-1] + before
        self._data = joined(payloads, segments.start, segments.captured, self._own_offsets)
        self._entries = streams.next_message.take(self._connections)
        if texts:
            at = firsts.take(resumed)
            self._entries[resumed] = segments.position.take(at) - sizes
            places = (self._offsets.take(at) - running_total(sizes)[:-1]).repeat(sizes)
            self._data[places + np.arange(len(places))] = np.frombuffer(b"".join(texts), np.uint8)

        is_break = self._spans.first | ~segments.follows
        is_break[1:] |= ~self._is_whole[:-1]
        runs = Spans(is_break)
        offsets = np.append(self._offsets.take(runs.starts), self._offsets[-1])
        self._runs = Runs(self._data, offsets, (segments.position - before).take(runs.starts))
        self._last_of_run = (runs.stops - 1).take(runs.index)

    def read(self) -> Found | None:
        """None, and nothing changed, if there are too many messages."""
        framing, segments, data = self._framing, self._segments, self._data
        guesses, is_likely = _guess(framing, segments, self._payloads)
        if (starts := find_starts(framing, self._runs, self._cursors(guesses))) is None:
            return None
        edges = starts.searchsorted(self._offsets)
        counts = edges[1:] - edges[:-1]
        stops, shifts = self._offsets.take(self._last_of_run + 1), segments.position - self._own_offsets
        segment = np.arange(len(segments)).repeat(counts)
        stop, position = stops.repeat(counts), starts + shifts.repeat(counts)
        messages = Messages(segment, position, starts, stop, framing.sizes(data, starts).astype(np.intp), segment)

        # Only the last message that starts in a segment can reach beyond it.
        tails = edges[1:][counts > 0] - 1
        start, stop = starts.take(tails), stop.take(tails)
        header_end = start + framing.header_bytes(data, start)
        has_header = header_end <= stop
        messages.size[tails[~has_header]] = 0
        messages.is_sure = self._sureness(messages, edges, is_likely)
        # The bytes after a header that is not credible may be the next message's, so they are not parsed as its own.
        wanted_end = np.maximum(
            start + framing.wanted_bytes(data, start) * (messages.size.take(tails) != 0), header_end
        )
        if len(odd := (messages.size == 0).nonzero()[0]):
            messages.stop[odd] = np.minimum(messages.stop[odd], starts[odd] + framing.header_bytes(data, starts[odd]))
        last = self._last_of_run.take(segment.take(tails))
        is_unfinished = (wanted_end > stop) & self._is_whole.take(last)
        self._keep_pending(messages, tails[is_unfinished])

        publishes = framing.publishes(data, starts, messages.size)
        hidden = self._estimate(messages, edges, publishes, tails[~has_header])
        late = (wanted_end > self._offsets[1:][counts > 0]).nonzero()[0]
        segment[tails.take(late)] = np.minimum(self._offsets.searchsorted(wanted_end.take(late)) - 1, last.take(late))
        if len(unread := tails[is_unfinished | ~has_header]):
            is_read = np.ones(len(starts), bool)
            is_read[unread] = False
            messages, publishes = messages[is_read], publishes[is_read]
        return Found(data, segments, messages, np.bincount(messages.segment[publishes], None, len(segments)) + hidden)

    def _cursors(self, guesses: Column) -> Column:
        """Where each connection's next message is known to start, the guesses after that, and the end."""
        entries, is_there = self._runs.find(self._entries)
        guessed = (guesses >= 0).nonzero()[0]
        offsets = (self._own_offsets + guesses).take(guessed)
        offsets = offsets[offsets >= entries.take(self._spans.index.take(guessed))]
        return distinct(np.concatenate([entries[is_there], offsets, self._offsets[-1:]]))

    def _sureness(self, messages: Messages, edges: Column, is_likely: Column) -> Column:
        """Also stores it for each connection's last message. `edges` say where each segment's messages begin."""
        position, segments = messages.position, self._segments
        turns, is_sure = np.ones(len(messages), bool), np.zeros(len(messages), bool)
        np.not_equal(position[1:], (position + messages.size)[:-1], out=turns[1:])
        has_any = edges.take(self._spans.stops) > edges.take(self._spans.starts)
        firsts, connections = edges.take(self._spans.starts[has_any]), self._connections[has_any]
        is_sure[firsts] = (position.take(firsts) == self._entries[has_any]) & self._streams.is_sure.take(connections)
        if np.count_nonzero(turns > is_sure):
            # A likely message that fills its segment is that segment's last.
            segment = (is_likely & (edges[1:] > edges[:-1])).nonzero()[0]
            at = edges.take(segment + 1) - 1
            at = at[(position[at] == segments.position[segment]) & (messages.size[at] == segments.length[segment])]
            turns[at] = is_sure[at] = True
        spans = Spans(turns)
        is_sure = is_sure.take(spans.starts).repeat(spans.sizes)
        self._streams.is_sure[connections] = is_sure.take(edges.take(self._spans.stops[has_any]) - 1)
        return is_sure

    def _keep_pending(self, messages: Messages, unfinished: Column) -> None:
        self._streams.pending[self._connections] = b""
        if len(unfinished):
            segment = messages.segment.take(unfinished)
            is_at_end = self._last_of_run.take(segment) + 1 == self._spans.stops.take(self._spans.index.take(segment))
            kept, data = unfinished[is_at_end], self._data.data
            spans = map(slice, messages.start.take(kept).tolist(), messages.stop.take(kept).tolist())
            texts = np.fromiter(map(memoryview.tobytes, map(data.__getitem__, spans)), object, len(kept))
            self._streams.pending[self._segments.connection.take(segment[is_at_end])] = texts

    def _estimate(self, messages: Messages, edges: Column, publishes: Column, headless: Column) -> Column:
        """The messages that the snap length hides in each segment. Also stores what the next batch needs for that."""
        segments, streams, spans = self._segments, self._streams, self._spans
        # What precedes each segment's end: the last message with a header, or else the connection's stored state.
        last = edges[1:] - 1
        if len(headless):
            numbers = np.arange(len(messages))
            numbers[headless] = -1
            last = np.append(np.maximum.accumulate(numbers), -1).take(last)
        connection = segments.connection
        next_message, size = streams.next_message.take(connection), streams.last_size.take(connection)
        is_own = last >= edges.take(spans.starts).repeat(spans.sizes)
        own = last[is_own]
        next_message[is_own] = messages.position.take(own) + messages.size.take(own)
        size[is_own] = messages.size.take(own) * publishes.take(own)

        hidden, blind = np.zeros((2, len(segments)), np.intp)
        if len(at := ((size > 0) & (next_message < segments.position + segments.length)).nonzero()[0]):
            unit, ahead = size.take(at), (next_message - segments.position).take(at)
            first = np.where(ahead < 0, ahead % unit, ahead)
            counts = -((first - segments.length.take(at)) // unit) * ~self._is_whole.take(at)
            is_refuted = first + _LOOKAHEAD <= segments.captured.take(at)  # no message starts where one should
            since = Spans(changes(next_message.take(at)))
            spent = running_total((counts > 0) + (_MAX_BLIND + 1) * is_refuted)
            stored = streams.blind.take(connection.take(at)) * ~is_own.take(at)
            blind[at] = np.minimum(spent[1:] - spent.take(since.starts).take(since.index) + stored, _MAX_BLIND + 1)
            hidden[at] = counts * (blind.take(at) <= _MAX_BLIND)
        ends = spans.stops - 1
        for stored, column in (streams.next_message, next_message), (streams.last_size, size), (streams.blind, blind):
            stored[self._connections] = column.take(ends)
        return hidden


def _guess(framing: Framing, segments: Segments, payloads: Column) -> tuple[Column, Column]:
    """How far into each segment a message probably starts, or -1; and which begin with a likely one.

    It looks at no other segment, so that the way back into a stream does not depend on where batches are cut.
    """
    start, captured = segments.start, segments.captured
    is_likely = framing.is_likely(payloads, start, captured)
    guesses = is_likely.astype(np.intp) - 1
    if len(at := (~is_likely).nonzero()[0]):
        first, seen = start.take(at), captured.take(at)
        has_header = framing.header_bytes(payloads, first) <= seen
        leads = framing.may_lead(payloads, first, segments.length.take(at)) & has_header
        guesses[at[leads]] = 0
        at = at[~leads & (seen > _LOOKAHEAD)]
    for skipped in range(0, KEPT_BYTES, _SEARCHED):
        if not len(at):
            break
        text = gather(payloads, start.take(at) + skipped, _SEARCHED + 4)
        rows, places = np.divmod(framing.may_start(text.ravel()).nonzero()[0], _SEARCHED + 4)
        rows, places = at.take(rows[places < _SEARCHED]), places[places < _SEARCHED] + skipped
        likely = framing.is_likely(payloads, start.take(rows) + places, captured.take(rows) - places).nonzero()[0][::-1]
        guesses[rows.take(likely)] = places.take(likely)
        # Past a whole segment's first bytes the chain needs no guess. Past a cut one's, nothing else leads back.
        at = at[(guesses.take(at) < 0) & (captured < segments.length).take(at)]
        at = at[captured.take(at) > skipped + _SEARCHED]
    return guesses, is_likely
