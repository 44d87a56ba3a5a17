"""What a scenario plays on: a network with a target, actors, and a clock that can be bent."""

import random
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from lab import servers
from lab.host import Host, in_thread, wait_all
from lab.network import Network
from lab.scenario import Scenario
from lab.seal import PASSWORD, USER

T = TypeVar("T")
LONGEST_PLAY = 300


class Stage:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.seed = seed
        self.rng = rng = random.Random(f"{scenario.name}-{seed}")
        self.sensor = rng.choice(scenario.sensor.split())
        place = rng.choice(scenario.where.split())
        nat = self.sensor in ("wan", "both") or rng.random() < 0.5
        self.net = net = Network(rng, scenario.prefix, scenario.wired, nat)
        self.target = net.device()
        self.actors = [net.device() if place == "home" else net.remote() for _ in range(scenario.actors)]
        self.actor = self.actors[0]
        self.actor_addresses = {address for actor in self.actors for address in (actor.ip, actor.ip6)}
        self.bystanders = [net.device() for _ in range(rng.randint(1, 3))]
        self.cloud = net.outside(alive=True)
        self.victims = [self.target.ip]
        self.notes = [f"actor {place}, sensor {self.sensor}"]
        self.bends: list[tuple[float, float, float]] = []
        Path("/etc/resolv.conf").write_text(f"nameserver {net.gateway.ip}\n")
        servers.write_secrets()
        servers.resolver(net.gateway, self.cloud)
        servers.cloud(net.internet)
        self.services = scenario.serve.split()
        for name in self.services:
            servers.BY_NAME[name](self.target)

    def turn(self, *options: T) -> T:
        """The option whose turn it is, so that a scenario's takes cover them all."""
        return options[(self.seed - 1) % 1000 % len(options)]

    def crowd(self, fewest: int, most: int) -> list[Host]:
        return [self.net.device() for _ in range(self.rng.randint(fewest, most))]

    def target_ip(self, ipv6: bool = False) -> str:
        self.victims = [self.target.ip6 if ipv6 else self.target.ip]
        return self.victims[0]

    def next_hop(self, actor: Host) -> str:
        """The MAC to which an actor sends frames for the target."""
        return self.target.mac if actor.is_local else actor.router_mac

    def shell(self, command: str, cut: float = 0, ok: Collection[int] = (0,), **fields: object) -> None:
        net = self.net
        fields |= {"target": self.target.ip, "target6": self.target.ip6, "gateway": net.gateway.ip, "wan": net.wan_ip}
        fields |= {"subnet": net.subnet, "prefix": net.prefix, "prefix6": net.prefix6, "cloud": self.cloud}
        fields |= {"user": USER, "password": PASSWORD, "router6": net.gateway.ip6, "peer": self.bystanders[0].ip}
        for field, victim in {"target6": self.target.ip6, "prefix6": net.subnet6, "prefix": net.subnet}.items():
            if f"{{{field}}}" in command:
                self.victims = [victim]
        for field in ("subnet", "wan"):
            if f"{{{field}}}" in command:
                self.victims = [str(fields[field])]
        lines = [
            command.format(me=actor.ip, mac=actor.mac, hop=self.next_hop(actor), router=actor.router_mac, **fields)
            for actor in self.actors
        ]
        self.notes.append(lines[0])
        wait_all(
            in_thread(actor.run, line, cut or LONGEST_PLAY, bool(cut), ok)
            for actor, line in zip(self.actors, lines, strict=True)
        )

    def each_actor(self, job: Callable[[Host], object]) -> None:
        wait_all(actor.start(job, actor) for actor in self.actors)

    @contextmanager
    def lasting(self, seconds: float) -> Iterator[None]:
        """However long the block takes, it takes so many seconds in the recording."""
        began = time.time()
        yield
        self.bends.append((began, time.time(), seconds))

    def skip(self, seconds: float) -> None:
        """A long silence, recorded quickly. The timing within each burst stays real."""
        time.sleep(0.1)
        with self.lasting(seconds):
            time.sleep(0.001)

    def recorded_time(self, real: float) -> float:
        return real + sum(
            (seconds - (end - began)) * min(1.0, (real - began) / (end - began))
            for began, end, seconds in self.bends
            if real > began
        )
