"""Measures `peewit replay` on traffic that is worst for its tables: `python tests/worst_campaign.py`. Linux only.

Exits with 1 if any kind takes too much memory, or hides the scan beside it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from support.worst import NOISES, replay, write_noise


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND", default=list(NOISES), help="of traffic")
    parser.add_argument("--packets", type=int, default=3_000_000, help="of each kind")
    parser.add_argument("--max-memory", type=int, default=128, help="MB")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the captures there")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(NOISES):
        parser.error(f"no such kind: {', '.join(unknown)}")
    print("| Traffic | Lasts, s | Peak MB | CPU, s | Incidents | Alerts | The scan |\n|---|--:|--:|--:|--:|--:|---|")
    failed = False
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as folder:
            capture = write_noise(Path(options.keep or folder, f"{kind}.pcap"), NOISES[kind], options.packets)
            found = replay(capture)
        figures = f"{options.packets // NOISES[kind].rate} | {found.megabytes:.0f} | {found.cpu_seconds:.1f}"
        scan = "caught" if found.caught_the_scan else "missed"
        print(f"| {kind} | {figures} | {len(found.opened)} | {len(found.alerts)} | {scan} |", flush=True)
        failed |= found.megabytes > options.max_memory or not found.caught_the_scan
    return failed


if __name__ == "__main__":
    sys.exit(main())
