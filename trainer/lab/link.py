"""Cables between hosts and the lab's switch. Delay and loss are made here, so the kernel needs no netem."""

import contextlib
import fcntl
import os
import random
import select
import struct
import time
from collections import deque
from dataclasses import dataclass

from lab.host import Host, in_thread

# linux/if_tun.h
TUNSETIFF = 0x400454CA
TAP_WITHOUT_HEADER = 0x0002 | 0x1000
QUEUE_FRAMES = 4096


@dataclass(frozen=True)
class Line:
    delay: float = 0.0
    loss: float = 0.0
    offload: bool = False


def _open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    return tap


def _carry(source: int, sink: int, line: Line, rng: random.Random) -> None:
    """Passes frames one way, late but in order."""
    queue: deque[tuple[float, bytes]] = deque()
    while True:
        wait = max(0.0, queue[0][0] - time.monotonic()) if queue else None
        if select.select([source], [], [], wait)[0]:
            frame = os.read(source, 2048)
            if rng.random() >= line.loss and len(queue) < QUEUE_FRAMES:
                queue.append((time.monotonic() + line.delay * rng.uniform(0.8, 1.2), frame))
        while queue and queue[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # the far end is down
                os.write(sink, queue.popleft()[1])


def plug(host: Host, interface: str, mac: str, switch: Host, bridge: str, line: Line) -> None:
    port = "p" + mac.replace(":", "")
    attach = f"link set {port} master {bridge} up"
    if line.delay:
        near, far = host.call(_open_tap, interface), switch.call(_open_tap, port)
        in_thread(_carry, near, far, line, random.Random(mac))
        in_thread(_carry, far, near, line, random.Random(port))
        switch.configure(attach)
    else:
        switch.configure(f"link add {port} type veth peer name {interface} netns {host.namespace_path}", attach)
    offload = "" if line.delay or line.offload else f"; ethtool -K {interface} tx off tso off gso off"
    host.run(f"ip link set {interface} address {mac} up{offload}")
