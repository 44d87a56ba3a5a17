"""A test host: one network namespace, in which threads and programs run."""

import ctypes
import os
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from lab import LabError

T = TypeVar("T")
CLONE_NEWNET = 0x40000000  # linux/sched.h
WORK = Path("/run/lab")  # on the lab's private tmpfs
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result:
        raise LabError(f"cannot enter a network namespace: {os.strerror(ctypes.get_errno())}")


def _new_namespace() -> int:
    _checked(_libc.unshare(CLONE_NEWNET))
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def in_thread(job: Callable[..., T], *args: Any) -> Future[T]:
    """Starts a job in the calling thread's network namespace."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(job(*args))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def wait_all(jobs: Iterable[Future[T]]) -> list[T]:
    """Starts every job of a lazy iterable before it waits for the first."""
    return [job.result() for job in list(jobs)]


class Host:
    def __init__(self, mac: str = "", ip: str = "", ip6: str = "", is_local: bool = True) -> None:
        self.mac, self.ip, self.ip6, self.is_local = mac, ip, ip6, is_local
        self.router_mac = ""
        with ThreadPoolExecutor(1) as thread:
            self._namespace = thread.submit(_new_namespace).result()
        self.namespace_path = f"/proc/{os.getpid()}/fd/{self._namespace}"

    def start(self, job: Callable[..., T], *args: Any) -> Future[T]:
        """Runs a function on this host. The sockets, threads and programs that it makes belong to the host."""

        def enter() -> T:
            _checked(_libc.setns(self._namespace, CLONE_NEWNET))
            return job(*args)

        return in_thread(enter)

    def call(self, job: Callable[..., T], *args: Any) -> T:
        return self.start(job, *args).result()

    def spawn(self, command: str, log: str) -> subprocess.Popen[bytes]:
        """Starts a program that lasts until the lab ends."""
        with (WORK / f"{log}.log").open("ab") as output:
            return self.call(lambda: subprocess.Popen(shlex.split(command), stdout=output, stderr=output))

    def run(self, command: str, limit: float = 120, cut: bool = False, ok: Collection[int] = (0,)) -> str:
        """Runs a shell command to its end. With `cut`, being stopped at the time limit is no failure."""
        with tempfile.TemporaryFile(dir=WORK) as output:
            process = self.call(
                lambda: subprocess.Popen(["bash", "-ec", command], stdout=output, stderr=output, start_new_session=True)
            )
            try:
                fault = "" if process.wait(limit) in ok else f"exited with {process.returncode}"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                fault = "" if cut else f"ran past {limit} s"
            output.seek(0)
            text = output.read().decode(errors="replace")
        if fault:
            raise LabError(f"`{command}` {fault}: {' '.join(text.split())[-300:]}")
        return text

    def configure(self, *commands: str) -> None:
        """Runs `ip` commands."""
        self.run("ip -batch - <<END\n" + "\n".join(commands) + "\nEND")

    def sysctl(self, settings: dict[str, int]) -> None:
        for name, value in settings.items():
            self.call(Path("/proc/sys/net", name).write_text, str(value))

    def firewall(self, *rules: str, hook: str = "input") -> None:
        chain = f"chain {hook} {{ type filter hook {hook} priority 0; {'; '.join(rules)}; }};"
        self.run(f"nft 'table inet lab {{ {chain} }}'")
