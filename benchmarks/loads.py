"""Builds the loads that speed.py times. docs/benchmarks.md says what each holds, and where the captures come from.

The loads are for reading from disk: never put one on a wire. Files that are already in LOADS are kept.
"""

import argparse
import fnmatch
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import synthetic
from mqtt_shapes import SHAPES, shape
from overlay import SLICE_SECONDS, overlaid, slices_of
from peewit.capture.files import is_capture
from peewit.errors import PeewitError
from records import Packets, cut, evenly, read, write
from support.worst import NOISES, write_noise

PACKETS = 3_000_000
HELD_OUT = "behavioral-iot,cic-iot-2022,e99-drone,iti-ics,twente-ssi-2020,wireshark-wiki"
SNAP_LENGTHS = 54, 96, 256
LINK_ATTACKS = "arp-disputes", "router-adverts", "slow-arp-forger"
WEEK = 7 * 86_400


class NoPacketsError(Exception):
    pass


@cache
def slices_under(folder: Path) -> list[Packets]:
    """Of the captures in it, at any depth."""
    found = []
    for path in sorted(folder.iterdir()):
        found += slices_under(path) if path.is_dir() else slices_of([path] if is_capture(path) else [])
    return found


def noise(kind: str, packets: int) -> Iterator[Packets]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from map(Packets.as_records, read(write_noise(Path(scratch, "noise.pcap"), NOISES[kind], packets)))


def recipes(options: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Iterable[Packets]]]]:
    """Each load's name, and how to make it."""

    def overlay(folders: list[Path], seconds: int = SLICE_SECONDS) -> Iterator[Packets]:
        if not (slices := [one for folder in folders for one in slices_under(folder)]):
            raise NoPacketsError(f"no Ethernet packets under {', '.join(map(str, folders))}")
        return overlaid(slices, options.packets, seconds, options.seed)

    folders = {"": options.benign} | ({"other/second-": options.second} if options.second else {})
    for prefix, folder in folders.items():
        yield f"{prefix}mixed", partial(overlay, [folder])
        yield f"{prefix}sparse", partial(overlay, [folder], WEEK)
    yield "flood", lambda: evenly(synthetic.flood(options.packets, anywhere=True), 500_000)
    origins = [path for folder in folders.values() for path in sorted(folder.iterdir()) if path.is_dir()]
    for name in sorted({path.name for path in origins}):
        group = "held-out" if name in options.held_out.split(",") else "origins"
        yield f"{group}/{name}", partial(overlay, [path for path in origins if path.name == name])
    if options.attacks:
        yield "other/attacks", partial(overlay, [options.attacks])
    yield "other/slow-scan", lambda: evenly(synthetic.port_scan(options.packets // 10), 1)
    for kind in LINK_ATTACKS:
        yield f"other/{kind}", partial(noise, kind, options.packets // 10)
    for length in SNAP_LENGTHS:
        yield f"other/snap-{length}", partial(cut, read(options.loads / "mixed.pcap"), length)
    for name in SHAPES:
        yield f"other/mqtt-{name}", partial(shape, name, options.packets / PACKETS)


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", type=Path, metavar="LOADS", help="the folder to write")
    parser.add_argument("benign", type=folder, metavar="BENIGN", help="benign captures, in a folder for each origin")
    parser.add_argument("--second", type=folder, metavar="BENIGN", help="more of them, for a second mixed and sparse")
    parser.add_argument("--attacks", type=folder, metavar="FOLDER", help="captures of attacks")
    parser.add_argument("--held-out", default=HELD_OUT, metavar="NAME,...", help="origins not tuned on (%(default)s)")
    parser.add_argument("--packets", type=int, default=PACKETS, help="in each load made from captures (%(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="chooses which slices are laid where")
    parser.add_argument("--only", default="*", metavar="PATTERN", help="of the loads to make, such as 'other/mqtt-*'")
    options = parser.parse_args()
    if options.packets < 10:
        parser.error("--packets must be at least 10")
    for name, make in recipes(options):
        if fnmatch.fnmatch(name, options.only) and not (path := options.loads / f"{name}.pcap").exists():
            try:
                print(write(path, make()), flush=True)
            except NoPacketsError as error:
                print(f"{name} is left out: {error}", file=sys.stderr)
            except PeewitError as error:
                sys.exit(f"cannot make {name}: {error}")


if __name__ == "__main__":
    main()
