"""Measures MQTT: replay beside Suricata, and watching a broker beside a bare paho subscriber.

    python benchmarks/mqtt.py [replay] [watch] [topics]

Needs Suricata and Mosquitto. The broker listens on the loopback interface only.
"""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.broker import Broker
from support.capture_files import pcap
from support.command import PEEWIT
from support.mqtt import Wire, connect, publish

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
READING = b'{"temperature":21.5,"humidity":48,"battery":97}'
# By default it stops reading a connection after its first megabyte.
SURICATA = [
    "-k",
    "none",
    "--runmode",
    "single",
    "-S",
    "/dev/null",
    "--set=stats.enabled=no",
    "--set=outputs.0.fast.enabled=no",
    "--set=outputs.1.eve-log.enabled=no",
    "--set=stream.reassembly.depth=0",
]
COUNTER = """
import signal, sys
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
count = 0
def on_message(*_):
    global count
    count += 1
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print(count)))
client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
client.on_message = on_message
client.connect("127.0.0.1", int(sys.argv[1]))
client.subscribe("#")
client.loop_forever()
"""


def telemetry(wire, rng):
    """Two hundred devices; each message is one segment, and is acknowledged."""
    links = [wire.login(f"device-{n}", f"10.0.1.{n + 1}") for n in range(200)]
    for _ in range(2500):
        for number, link in enumerate(links):
            link.send(publish(f"home/{number}/state", READING[: rng.randrange(20, 48)], qos=1))
            link.reply(b"\x40\2\0\1")


def bursts(wire, rng):
    """Busy devices, whose segments hold one to six messages."""
    links = [wire.login(f"device-{n}", f"10.0.1.{n + 1}") for n in range(200)]
    for _ in range(2500):
        for number, link in enumerate(links):
            link.send(publish(f"home/{number}/state", READING) * rng.randint(1, 6)), link.reply()


def flood(wire, rng):
    """Full segments of small messages of uneven size."""
    link = wire.login("flood")
    burst = b"".join(publish(f"home/{n}", READING[: rng.randrange(20, 48)]) for n in range(500))
    for _ in range(6000):
        link.send(burst), link.reply()


def churn(wire, rng):
    """A connection for each message."""
    for number in range(60_000):
        link = wire.login(f"script-{number}", f"10.0.1.{number % 200 + 1}")
        link.send(publish("home/meter", READING)), link.close()


def snapshots(wire, rng):
    link, picture = wire.login("camera"), publish("camera/snapshot", rng.randbytes(100_000))
    for _ in range(3000):
        link.send(picture), link.reply()


def cpu_seconds(*command):
    _, status, usage = os.wait4(subprocess.Popen([*map(str, command)], **QUIET).pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime


def write(path, make, times):
    """Gives the number of packets."""
    wire, header, packets = Wire(gap=200_000), pcap([]), 0
    with path.open("wb") as file:
        file.write(header)
        for _ in range(times):
            make(wire, random.Random(0))
            file.write(pcap(wire.records).removeprefix(header))
            packets += len(wire.records)
            wire.records.clear()
    return packets


def replay(folder):
    for make, times in (telemetry, 1), (bursts, 1), (flood, 1), (churn, 1), (snapshots, 1), (snapshots, 10):
        path = folder / "mqtt.pcap"
        packets = write(path, make, times)
        commands = [*PEEWIT, "replay", path], [shutil.which("suricata"), "-r", path, "-l", folder, *SURICATA]
        ours, theirs = map(min, zip(*([cpu_seconds(*command) for command in commands] for _ in range(3)), strict=True))
        print(
            f"{make.__name__}: {packets:,} packets; "
            f"peewit {ours:.2f} CPU s, Suricata {theirs:.2f}: {theirs / ours:.2f}x"
        )


def send(port, count, rate, topics):
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(connect("load", alive=0))
        link.recv(4)
        began, burst = time.monotonic(), max(rate // 200, 1)
        for first in range(0, count, burst):
            link.sendall(b"".join(publish(f"home/{n % topics}/state", READING) for n in range(first, first + burst)))
            time.sleep(max(began + first / rate - time.monotonic(), 0))
        time.sleep(3)


def subscribers(folder, count, rate, topics):
    """Both hear the same messages. Their start-up is left out."""
    with Broker(shutil.which("mosquitto") or "/usr/sbin/mosquitto", folder) as broker:
        stats, state = folder / "stats.json", tempfile.mkdtemp(dir=folder)
        run = [*PEEWIT, "run", "--watch-broker", "--broker", broker.url, "--state-dir", state, "--stats", stats]
        both = psutil.Popen(run, **QUIET), psutil.Popen([sys.executable, "-c", COUNTER, str(broker.port)], stdout=-1)
        try:
            time.sleep(5)
            before = [sum(process.cpu_times()[:2]) for process in both]
            send(broker.port, count, rate, topics)
            ours, theirs = (sum(process.cpu_times()[:2]) - start for process, start in zip(both, before, strict=True))
            status = Path(f"/proc/{both[0].pid}/status").read_text()
        finally:
            for process in both:
                process.terminate()
        counted, _ = int(both[1].communicate()[0]), both[0].wait()
    heard, peak = json.loads(stats.read_text())["messages"], int(status.split("VmHWM:")[1].split()[0]) / 1024
    print(
        f"{rate:,} a second on {topics:,} topics: peewit {heard / ours:,.0f} messages a CPU s ({heard:,} heard, "
        f"{peak:.0f} MB), paho {counted / theirs:,.0f}; cost {ours / heard * counted / theirs:.2f}x"
    )


def watch(folder):
    subscribers(folder, 200_000, 10_000, 100)
    subscribers(folder, 4000, 200, 100)


def topics(folder):
    subscribers(folder, 300_000, 20_000, 100_000)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["replay", "watch", "topics"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"replay": replay, "watch": watch, "topics": topics}[name](Path(scratch))
