"""Measures whether `peewit run` keeps its budget under floods, and how soon it alerts.

    sudo python benchmarks/live.py [idle] [latency] [flood] [tight] [drops]

Needs tcpreplay, hping3, nmap and Mosquitto. See testbed.py for where the traffic goes.
"""

import argparse
import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from measuring import compile_peewit
from page import replace_section, table
from support.broker import wait_for
from testbed import GATEWAY, QUIET, SCANNER, Testbed, cpu_percent, peak_mb

LIFTED = ("--max-cpu", 200, "--max-memory", 4096)


class Bench(Testbed):
    def __init__(self, cleanup, seconds):
        super().__init__(cleanup)
        self.seconds = seconds

    def opened(self, *categories):
        return [a for a in self.subscriber.alerts() if a["state"] == "open" and a["category"] in categories]

    def idle(self):
        with self.peewit() as process:
            yield "Idle: CPU", "under 1%", f"{cpu_percent(process, self.seconds).mean():.2f}%"
            yield "Idle: peak memory", "under 100 MB", f"{peak_mb(process):.0f} MB"

    def latency(self):
        delays = []
        for phase in (0.0, 0.3, 0.6, 0.9, 0.97):  # where in a second the flood begins
            with self.peewit():
                time.sleep(1 + (phase - time.time()) % 1)
                began = time.monotonic()
                flood = self.sender.start("hping3", "-q", "-S", "-p", 80, "-i", "u50", "-c", 60_000, GATEWAY, **QUIET)
                wait_for(lambda: self.opened("dos", "ddos"))
                delays.append(time.monotonic() - began)
                flood.kill()
        yield "From starting hping3 to the subscriber, worst of 5", "2 s", f"{max(delays):.2f} s"

    def _flooded(self, title, *options):
        with self.peewit(*options) as process:
            with self.sending("flood", None, 2 * self.seconds):
                cpu = cpu_percent(process, self.seconds)
                scan = f"nmap -sS -n -Pn -p 1-1000 --max-retries 0 --max-rate 200 -S {SCANNER} -e eth0 {GATEWAY}"
                self.sender.start(*scan.split(), **QUIET)
                cpu = np.append(cpu, cpu_percent(process, self.seconds))
            memory = peak_mb(process)
        scans = [alert for alert in self.opened("recon") if alert["source"]["ip"] == SCANNER]
        level = max(json.loads(health)["budget_level"] for health in self.subscriber.payloads("health"))
        title = f"{title}, {self.rate:,.0f} packets/s"
        yield f"{title}: memory", "128 MB", f"{memory:.0f} MB"
        worst = np.convolve(cpu, np.ones(10) / 10, "valid").max()
        yield f"{title}: CPU, worst 10 s", "12%" if options else "50%", f"{worst:.1f}%"
        floods = self.opened("dos", "ddos")
        found = f"{len(floods)} flood, {len(scans)} scan, {self.stats['incidents'] - len(floods) - len(scans)} other"
        lost = f"level {level}; {self.stats['shed']:,} shed, {self.stats['dropped']:,} dropped"
        yield f"{title}: incidents", "1 flood, 1 scan", f"{found} ({lost})"
        yield f"{title}: SIGTERM to exit", "5 s", f"{self.stats['exit_seconds']:.1f} s"

    def flood(self):
        return self._flooded("Fastest flood")

    def tight(self):
        return self._flooded("With `--max-cpu 10`", "--max-cpu", 10)

    def drops(self):
        for name in "flood", "connections":
            with self.peewit(*LIFTED), self.sending(name, 200_000, self.seconds):
                pass
            title = f"Budget lifted, {name} at {self.rate:,.0f} packets/s: kernel drops"
            yield title, "0", f"{self.stats['dropped']:,} of {self.stats['packets']:,}"


def main():
    parts = ["idle", "latency", "flood", "tight", "drops"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=parts)
    parser.add_argument("--seconds", type=int, default=30, help="of each measurement; a flood lasts twice as long")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the table into docs/benchmarks.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    compile_peewit()
    with ExitStack() as cleanup:
        bench = Bench(cleanup, arguments.seconds)
        text = table(
            ["Live", "Target", "Measured"], [row for part in arguments.parts for row in getattr(bench, part)()]
        )
    print(text)
    if arguments.write:
        replace_section(arguments.write, "budget", text)


if __name__ == "__main__":
    main()
