"""Writes pcap and pcapng by hand, and reads them back into plain Python values."""

import ipaddress
import struct

import numpy as np

from peewit.addresses import IPV4_MAPPED
from peewit.capture.files import CaptureFiles
from peewit.capture.frames import PADDING, Frames

START = 1_700_000_000 * 10**9


def pcap(records, order="<", link=1, nanoseconds=False):
    """`records` are (time in nanoseconds, frame)."""
    tick = 1 if nanoseconds else 1000
    head = struct.pack(order + "IHHiIII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 0, 0, 262144, link)
    return head + b"".join(
        struct.pack(order + "4I", time // 10**9, time % 10**9 // tick, len(frame), len(frame)) + frame
        for time, frame in records
    )


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    return struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)


def section(order="<"):
    return block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(order="<", link=1, resolution=6, offset=0):
    return block(1, struct.pack(order + "H2xI HHB3x HHq", link, 0, 9, 1, resolution, 14, 8, offset), order)


def packet_block(ticks, frame, order="<", number=0):
    return block(6, struct.pack(order + "5I", number, *divmod(ticks, 2**32), len(frame), len(frame)) + frame, order)


def pcapng(records, order="<", link=1):
    packets = b"".join(packet_block(time // 1000, frame, order) for time, frame in records)
    return section(order) + interface(order, link) + packets


def read_records(paths, batch_size=None):
    """Yields (time, frame), as the writers take them."""
    for frames in CaptureFiles(paths, batch_size):
        for time, start, size in zip(
            frames.time.tolist(), frames.start.tolist(), frames.captured.tolist(), strict=True
        ):
            yield time, frames.data[start : start + size].tobytes()


def frames_of(contents, link=1, lengths=None, times=START, filler=b"\xff"):
    """A batch made without a file. `filler` follows each frame, where no decoder should look."""
    contents = [bytes(content) for content in contents]
    captured = np.array([len(content) for content in contents], np.int32)
    count, gap = len(contents), 64
    return Frames(
        np.frombuffer((filler * gap).join([*contents, filler * PADDING]), np.uint8),
        start=np.cumsum(captured + gap, dtype=np.intp) - captured - gap,
        captured=captured,
        length=captured if lengths is None else np.full(count, lengths, np.int32),
        time=np.full(count, times, np.int64),
        link=np.full(count, link, np.uint16),
        interface=np.zeros(count, np.uint16),
    )


def rows_of(packets):
    """A dict for each packet, with `src` and `dst` as text."""
    columns = {name: column.tolist() for name, column in vars(packets).items()}
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    for row in rows:
        for side in ("src", "dst"):
            number = row.pop(side + "_high") << 64 | row.pop(side + "_low")
            mapped = number >> 32 << 32 == IPV4_MAPPED
            row[side] = str(ipaddress.IPv4Address(number - IPV4_MAPPED) if mapped else ipaddress.IPv6Address(number))
    return rows
