"""Racing cursors find what a walk message by message finds, wherever batches are cut."""

import random
import tracemalloc

import pytest

from peewit.detect.settings import DetectionSettings
from peewit.intake import Intake
from peewit.protocols.mqtt import connections, framing, reader, streams, walk
from support.mqtt import PING, Wire, publish
from support.mqtt_crowd import Crowd

RELEASE = b"\x62\2\0\1"


@pytest.fixture
def read_with(monkeypatch):
    def read(wire, snap=None, size=60_000, **limits):
        with monkeypatch.context() as patch:
            for name, value in limits.items():
                patch.setattr(walk, name, value)
            return wire.read(size, snap)

    return read


def crowd(seed, scripts, streamers):
    rng = random.Random(seed)
    behaviours = [Crowd.script] * scripts + [Crowd.streamer] * streamers + [Crowd.under_tls] * 3
    rng.shuffle(behaviours)
    return Crowd(seed, oddness=(0.01, 0.05, 0.2)[seed % 3]).play(behaviours, at_once=rng.choice([1, 4, 20]))


@pytest.mark.parametrize("snap", [None, 566, 90])
@pytest.mark.parametrize("seed", range(6))
def test_a_crowd(seed, snap, read_with):
    wire = crowd(seed, scripts=150, streamers=8)
    one_by_one = read_with(wire, snap, _FEWEST_CURSORS=1 << 30)
    assert read_with(wire, snap) == one_by_one
    assert read_with(wire, snap, size=23, _FEWEST_CURSORS=1) == one_by_one
    assert read_with(wire, snap, MAX_MESSAGES=2000) == one_by_one


def test_a_flood_of_tiny_messages_is_walked_in_vain_only_at_its_start(monkeypatch):
    results = []

    def find_starts(*arguments):
        results.append(walk.find_starts(*arguments))
        return results[-1]

    monkeypatch.setattr(streams, "find_starts", find_starts)
    monkeypatch.setattr(streams, "_USUAL_MESSAGES", 1750)
    monkeypatch.setattr(walk, "MAX_MESSAGES", 2000)
    wire = Wire()
    wire.login("lamp").send(publish("t", b"x") * 100_000)
    assert sum(wire.read(20)["messages"]) == 100_000
    assert [starts is None for starts in results].count(True) == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_full_table_forgets_the_same_connections(seed, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 8)
    monkeypatch.setattr(reader, "_SEGMENTS_A_ROUND", 50)
    wire = crowd(seed, scripts=200, streamers=3)
    assert wire.read(60_000) == wire.read(70)


@pytest.mark.parametrize("seed", range(3))
def test_a_crowd_raises_the_same_alerts_in_any_batch_size(seed):
    wire = crowd(seed, scripts=300, streamers=2)
    assert wire.incidents(60_000) == wire.incidents(40) != []


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: publish(f"home/{rng.randrange(99)}", rng.randbytes(rng.randrange(60))),
        lambda rng: publish(f"room/{rng.randrange(10, 99)}", b"{}" * rng.randrange(30), qos=1),
        lambda rng: publish("long/" * 20, rng.randbytes(rng.randrange(50)), level=5),
        lambda rng: publish("meter", b"21.5", qos=2) + RELEASE * rng.choice([0, 0, 1, 5]),
    ],
    ids=["small", "digits before a packet id", "long topics", "QoS 2"],
)
def test_few_messages_of_busy_streams_are_walked_one_by_one(make, monkeypatch):
    wire, rng, walked, one_by_one = Wire(), random.Random(0), [], framing.MqttFraming.walk

    def count(self, data, at, until, stop, starts):
        before, end = len(starts), one_by_one(self, data, at, until, stop, starts)
        walked.append(len(starts) - before)
        return end

    monkeypatch.setattr(framing.MqttFraming, "walk", count)
    messages = [make(rng) for _ in range(6000)]
    for number in range(8):
        wire.login(f"device-{number}").send(b"".join(messages))
    assert sum(wire.read(60_000)["messages"]) == 8 * len(messages)
    assert sum(walked) < len(messages)


@pytest.mark.parametrize(
    "sent",
    [(publish("a") * 50 + publish("b", b"\x30\x7f\0" * 5000)) * 300, PING * 1_000_000],
    ids=["imitations", "pings"],
)
def test_crafted_streams_take_little_memory(sent):
    wire, intake = Wire(), Intake(DetectionSettings())
    wire.login("lamp").send(sent)
    [frames] = wire.batches()
    decoded = intake.decoder.decode(frames)
    tracemalloc.start()
    try:
        intake.protocols.read(*decoded)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20 << 20
