"""The light ordinary traffic that runs beside a scenario."""

import contextlib
import random
import time
from collections.abc import Callable
from http.client import HTTPException

from lab import clients, mqtt
from lab.servers import SITE_PAGES
from lab.stage import Stage


def chore(stage: Stage, rng: random.Random) -> None:
    """One ordinary act. It may fail, as it would under a real attack."""
    page = f"/page{rng.randrange(SITE_PAGES)}.html"
    chores: list[Callable[[], None]] = [
        lambda: clients.look_up(stage.net.gateway.ip, rng),
        lambda: clients.look_up(stage.net.gateway.ip, rng),
        lambda: clients.ask_time(stage.cloud),
        lambda: clients.fetch(stage.cloud, rng.choice([80, 443]), rng.choice([page, "/api/status"])),
    ]
    if "http" in stage.services:
        chores.append(lambda: clients.fetch(stage.target.ip, 80, rng.choice([page, "/api/state"])))
    with contextlib.suppress(OSError, HTTPException):
        rng.choice(chores)()


def _potter(stage: Stage, rng: random.Random) -> None:
    mean_gap = rng.uniform(1, 4)
    while True:
        chore(stage, rng)
        time.sleep(rng.expovariate(1 / mean_gap))


def _report(stage: Stage, rng: random.Random) -> None:
    name, gap = f"sensor-{rng.randrange(1000)}", rng.uniform(0.5, 4)
    client = mqtt.Client(stage.target.ip, name, rng.choice([4, 5]))
    while True:
        client.publish(f"home/{name}/state", b'{"temperature":%.1f}' % rng.gauss(21, 1), rng.randrange(2))
        time.sleep(gap)


def start(stage: Stage) -> None:
    """Runs until the lab ends."""
    for host in [stage.target, *stage.bystanders]:
        host.start(_potter, stage, random.Random(host.mac))
    if "mqtt" in stage.services:
        for host in stage.bystanders:
            host.start(_report, stage, random.Random(host.ip))
