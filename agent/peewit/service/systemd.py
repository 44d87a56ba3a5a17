"""Tells systemd that the service is ready and alive, as sd_notify(3) describes. Without systemd it does nothing."""

import contextlib
import math
import os
import socket
import time


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        # A third of the time allowed, not the usual half: the loop comes by only once a second.
        self._interval = int(microseconds) / 3e6 if microseconds.isdecimal() and is_ours else math.inf
        self._due = 0.0 if self._interval < math.inf else math.inf

    def send(self, *assignments: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, self._address)

    def alive(self) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + self._interval
            self.send("WATCHDOG=1")
