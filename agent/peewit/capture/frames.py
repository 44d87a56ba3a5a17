"""What every source yields."""

from dataclasses import dataclass

from peewit.columns import Column

# Readable bytes after the last frame, so that a fixed-width read near a frame's end needs no bounds check.
PADDING = 1024


@dataclass
class Frames:
    """Frames lying in one buffer. The source reuses the buffer once it is asked for the next batch."""

    data: Column  # uint8
    start: Column  # intp: offset of each frame in `data`
    captured: Column  # int32: bytes present
    length: Column  # int32: bytes on the wire
    time: Column  # int64: Unix nanoseconds
    link: Column  # uint16: pcap link type
    interface: Column  # uint16

    def __len__(self) -> int:
        return len(self.start)
