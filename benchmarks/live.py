"""Measures `peewit run` on a veth pair, against its budget and beside Suricata.

    sudo python benchmarks/live.py [idle] [latency] [flood] [tight] [drops] [peer]

Needs tcpreplay, hping3, nmap, Mosquitto and Suricata. All traffic is made here, and stays between two network
namespaces that have no route out.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapWriter

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.broker import Broker, wait_for
from support.command import PEEWIT
from support.netns import Host, connect

GATEWAY, ATTACKER, SCANNER = "10.7.0.1", "10.7.0.2", "10.7.0.3"
CROWD = "10.128.0.0/9"  # all of it belongs to the sending host
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
LIFTED = ("--max-cpu", 200, "--max-memory", 4096)


def write_capture(path, frames):
    with RawPcapWriter(str(path), linktype=1) as writer:
        writer.write_header(None)
        for frame in frames:
            writer.write_packet(bytes(frame), sec=0, usec=0)
    return path


def flood_frames():
    """SYNs from a million forged sources, to a MAC that nobody has, so that no replies slow the sender."""
    syn = Ether(src="02:00:00:00:00:02", dst="02:00:00:00:00:99") / IP(src=ATTACKER, dst="10.128.0.1") / TCP(dport=80)
    frames = np.tile(np.frombuffer(bytes(syn), np.uint8), (1_000_000, 1))
    frames[:, [27, 28, 29, 34, 35]] = np.random.default_rng(0).integers(4, 255, (len(frames), 5), np.uint8)
    frames[:, 27] |= 128
    return frames


def busy_frames():
    """500 TCP connections between 100 devices and 20 servers: a handshake, then data and its acknowledgement."""
    for turn in range(12):
        for flow in range(500):
            device, server = f"10.128.1.{flow % 100 + 1}", f"10.128.2.{flow % 20 + 1}"
            macs = f"02:00:00:00:01:{flow % 100:02x}", f"02:00:00:00:02:{flow % 20:02x}"
            sent = 1 + 200 * max(turn - 1, 0)
            up = Ether(src=macs[0], dst=macs[1]) / IP(src=device, dst=server) / TCP(sport=40000 + flow, dport=443)
            down = Ether(src=macs[1], dst=macs[0]) / IP(src=server, dst=device) / TCP(sport=443, dport=40000 + flow)
            if turn:
                up[TCP].flags, up.seq, up.ack = "PA", sent, 1
                down[TCP].flags, down.seq, down.ack = "A", 1, sent + 200
                yield from (up / bytes(200), down)
            else:
                down[TCP].flags, down.ack = "SA", 1
                yield from (up, down)


def peak_mb(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def cpu_percent(process, seconds):
    """Its share of one core in each second."""
    meter = psutil.Process(process.pid)
    meter.cpu_percent()
    return np.array([time.sleep(1) or meter.cpu_percent() for _ in range(seconds)])


class Bench:
    def __init__(self, cleanup, seconds):
        self.seconds = seconds
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.gateway, self.sender = cleanup.enter_context(Host()), cleanup.enter_context(Host())
        connect(self.gateway, "eth0", f"{GATEWAY}/24", self.sender, "eth0", f"{ATTACKER}/24")
        self.sender.ip(f"address add {SCANNER}/24 dev eth0", f"route add local {CROWD} dev lo")
        with self.gateway.entered():
            self.broker = cleanup.enter_context(Broker("mosquitto", self.folder))
            self.subscriber = self.broker.subscribe()
        self.stats = {}

    @contextmanager
    def peewit(self, *options):
        self.subscriber.messages.clear()
        stats, state = self.folder / "stats.json", tempfile.mkdtemp(dir=self.folder)
        common = ("-i", "eth0", "--broker", self.broker.url, "--state-dir", state, "--stats", stats)
        process = self.gateway.start(*PEEWIT, "run", *common, *options, **QUIET)
        wait_for(lambda: self.subscriber.newest("health"))
        yield process
        began = time.monotonic()
        process.terminate()
        process.wait()
        self.stats = json.loads(stats.read_text()) | {"exit_seconds": time.monotonic() - began}

    @contextmanager
    def suricata(self):
        command = "suricata --af-packet=eth0 -k none --runmode single -S /dev/null --set=stats.enabled=no"
        silence = "--set=outputs.0.fast.enabled=no --set=outputs.1.eve-log.enabled=no --set=unix-command.enabled=no"
        process = self.gateway.start(*command.split(), *silence.split(), "-l", self.folder, stdout=subprocess.PIPE)
        assert any(b"Engine started" in line for line in process.stdout)
        yield process
        process.terminate()
        process.communicate()

    @contextmanager
    def sending(self, frames, rate, seconds):
        """`rate` None is as fast as the machine can."""
        capture = self.folder / f"{frames.__name__}.pcap"
        if not capture.exists():
            write_capture(capture, frames())
        pace = [f"--pps={rate}", f"--pps-multi={max(rate // 5000, 1)}", "--timer=nano"] if rate else ["--topspeed"]
        command = ["tcpreplay", "-i", "eth0", "-K", "--loop=0", f"--duration={seconds}", *pace, capture]
        process = self.sender.start(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        yield
        self.rate = float(re.search(r"([\d.]+) pps", process.communicate()[0])[1])

    def opened(self, *categories):
        return [a for a in self.subscriber.alerts() if a["state"] == "open" and a["category"] in categories]

    def idle(self):
        with self.peewit() as process:
            meter = psutil.Process(process.pid)
            written = meter.io_counters().write_bytes
            yield "Idle: CPU", "under 1%", f"{cpu_percent(process, self.seconds).mean():.2f}%"
            yield "Idle: peak memory", "under 100 MB", f"{peak_mb(process):.0f} MB"
            yield "Idle: written to disk", "0", f"{meter.io_counters().write_bytes - written} bytes"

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
            with self.sending(flood_frames, None, 2 * self.seconds):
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
        found = f"{len(self.opened('dos', 'ddos'))} flood, {len(scans)} scan"
        lost = f"level {level}; {self.stats['shed']:,} shed, {self.stats['dropped']:,} dropped"
        yield f"{title}: incidents", "1 flood, 1 scan", f"{found} of {self.stats['incidents']} ({lost})"
        yield f"{title}: SIGTERM to exit", "5 s", f"{self.stats['exit_seconds']:.1f} s"

    def flood(self):
        return self._flooded("Fastest flood")

    def tight(self):
        return self._flooded("With `--max-cpu 10`", "--max-cpu", 10)

    def drops(self):
        for name, frames in (("flood", flood_frames), ("connections", busy_frames)):
            with self.peewit(*LIFTED), self.sending(frames, 200_000, self.seconds):
                pass
            title = f"Budget lifted, {name} at {self.rate:,.0f} packets/s: kernel drops"
            yield title, "0", f"{self.stats['dropped']:,} of {self.stats['packets']:,}"

    def peer(self):
        for rate, target in ((1000, 1), (100_000, 0.5)):
            cpu = []
            for program in (self.peewit, self.suricata):
                with program() as process, self.sending(busy_frames, rate, self.seconds + 3):
                    time.sleep(2)
                    cpu.append(cpu_percent(process, self.seconds).mean())
            measured = f"{cpu[0] / cpu[1]:.2f}x ({cpu[0]:.2f}% against {cpu[1]:.2f}%; {self.stats['shed']} shed)"
            yield f"CPU beside Suricata on AF_PACKET, {self.rate:,.0f} packets/s", f"{target}x", measured


def main():
    parts = ["idle", "latency", "flood", "tight", "drops", "peer"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=parts)
    parser.add_argument("--seconds", type=int, default=30, help="of each measurement; a flood lasts twice as long")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    print("| Live | Target | Measured |\n|---|---|---|")
    with ExitStack() as cleanup:
        bench = Bench(cleanup, arguments.seconds)
        for part in arguments.parts:
            for row in getattr(bench, part)():
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
