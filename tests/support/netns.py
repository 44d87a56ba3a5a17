"""Network namespaces with no route out, for tests that put packets on a wire. Needs root and iproute2."""

import contextlib
import ctypes
import itertools
import os
import subprocess
import time
from pathlib import Path

_numbers = itertools.count()


class Host:
    """A namespace with loopback up and IPv6 off, so that it is silent until a test speaks.

    Leaving its `with` block ends the processes that `start` began, and deletes it.
    """

    def __init__(self):
        self.name = f"peewit-{os.getpid()}-{next(_numbers)}"
        self._processes = []

    def __enter__(self):
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        self.sysctl("net/ipv6/conf/default/disable_ipv6", 1)
        self.ip("link set lo up")
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
        subprocess.run(["ip", "netns", "delete", self.name], check=True)

    def ip(self, *commands):
        for command in commands:
            subprocess.run(["ip", "-n", self.name, *command.split()], check=True)

    def sysctl(self, key, value):
        with self.entered():
            Path("/proc/sys", key).write_text(str(value))

    def run(self, *command, **options):
        return subprocess.run(["ip", "netns", "exec", self.name, *map(str, command)], **{"timeout": 60, **options})

    def start(self, *command, **options):
        self._processes.append(subprocess.Popen(["ip", "netns", "exec", self.name, *map(str, command)], **options))
        return self._processes[-1]

    @contextlib.contextmanager
    def entered(self):
        """Move this thread in. Sockets made meanwhile stay in the namespace afterwards."""
        with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", self.name).open() as inside:
            _setns(inside)
            try:
                yield
            finally:
                _setns(home)

    def wait_until_up(self, interface):
        """The kernel takes up to a second to act on a new carrier."""
        for _ in range(100):
            if b"state UP" in subprocess.check_output(["ip", "-n", self.name, "link", "show", interface]):
                return
            time.sleep(0.05)
        raise TimeoutError(f"{interface} did not come up")


def connect(left, left_interface, left_address, right, right_interface, right_address):
    """Join two hosts with a veth pair. An address is like "10.0.0.1/24", or None."""
    left.ip(f"link add name {left_interface} type veth peer name {right_interface} netns {right.name}")
    ends = ((left, left_interface, left_address), (right, right_interface, right_address))
    for host, interface, address in ends:
        if address:
            host.ip(f"address add {address} dev {interface}")
        host.ip(f"link set dev {interface} up")
    for host, interface, _ in ends:
        host.wait_until_up(interface)


def _setns(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")
