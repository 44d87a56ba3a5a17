"""What a sensor meets only after a long time: clock steps, and a week of traffic."""

import tracemalloc

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from peewit.capture.frames import PADDING, Frames
from peewit.columns import SECOND
from peewit.config.schema import Config
from peewit.detect.model import load_model
from peewit.pipeline import Pipeline

START, HOUR, DAY = 1_700_000_000, 3600, 86_400
DEVICES = 10


@pytest.fixture
def pipeline():
    return Pipeline(load_model("default"), Config(), sensor="test", replay=False)


def quiet_home(start, seconds):
    """Every three seconds one of ten devices asks its server something from a new port, and is answered."""
    exchanges = []
    for number in range(DEVICES):
        macs, ips = (f"02:00:00:00:01:{number:02x}", "02:00:00:00:00:01"), (f"192.168.1.{number + 10}", "198.18.0.1")
        for a, b in ((0, 1), (1, 0)):
            headers = Ether(src=macs[a], dst=macs[b]) / IP(src=ips[a], dst=ips[b]) / UDP(sport=123, dport=123)
            exchanges.append(list(bytes(headers / bytes(48))))
    turns = np.arange(start // 3, (start + seconds) // 3)
    frames = np.array(exchanges, np.uint8).reshape(DEVICES, 2, -1)[turns % DEVICES]
    frames[:, 0, 34:36] = frames[:, 1, 36:38] = (32768 + turns // DEVICES % 28000).astype(">u2")[:, None].view(np.uint8)
    count, size = 2 * len(turns), frames.shape[2]
    lengths = np.full(count, size, np.int32)
    times = (turns[:, None] * 3 * SECOND + [0, 20_000_000]).ravel()
    data = np.append(frames, np.zeros(PADDING, np.uint8))
    return Frames(data, np.arange(count) * size, lengths, lengths, times, *np.array([[1], [0]], "u2").repeat(count, 1))


def watch(pipeline, start, seconds):
    return pipeline.feed(quiet_home(start, seconds)) + pipeline.tick((start + seconds) * SECOND)


@pytest.mark.parametrize("step", [-HOUR, 14 * DAY], ids=["an hour back", "two weeks forward"])
def test_a_clock_step_raises_nothing_and_does_not_end_learning(pipeline, step):
    alerts = watch(pipeline, START, 600)
    alerts += pipeline.tick((START + 600 + step) * SECOND)
    alerts += watch(pipeline, START + 600 + step, 600)
    assert pipeline.learning
    assert alerts + pipeline.finish() == []


def test_a_week_leaves_memory_flat(pipeline):
    alerts, peaks = [], []
    tracemalloc.start()
    try:
        for day in range(7):
            tracemalloc.reset_peak()
            for hour in range(0, 24, 3):
                alerts += watch(pipeline, START + day * DAY + hour * HOUR, 3 * HOUR)
            peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    assert (alerts, pipeline.learning) == ([], False)
    assert max(peaks[4:]) < 1.1 * max(peaks[:4])
