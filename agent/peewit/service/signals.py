"""Signals become flags, so that no batch is left half analysed."""

import signal
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import TypeVar

Item = TypeVar("Item")


class _Interrupted(BaseException):
    pass


def _interrupt_waits(every: float) -> None:
    """Python notices a signal that lands just before a blocking read only when the read ends, so end it regularly."""
    if hasattr(signal, "setitimer"):
        signal.signal(signal.SIGALRM, lambda _number, _frame: None)
        signal.setitimer(signal.ITIMER_REAL, every, every)


class Signals:
    def __init__(self, *, hangup_reloads: bool = False) -> None:
        self.stop: int | None = None  # the signal that asked for it
        self.reload = False
        self._waiting = False
        signal.signal(signal.SIGINT, self._on_stop)
        signal.signal(signal.SIGTERM, self._on_stop)
        if hangup_reloads and hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, self._on_hangup)

    def until_stopped(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items, ending at a stop even while the next one is being waited for, as on an idle pipe."""
        source = iter(items)
        _interrupt_waits(every=0.5)
        try:
            while True:
                try:
                    self._waiting = True
                    if self.stop:
                        return
                    item = next(source)
                finally:
                    self._waiting = False
                yield item
        except (StopIteration, _Interrupted):
            return
        finally:
            _interrupt_waits(every=0)

    def _on_stop(self, number: int, _frame: FrameType | None) -> None:
        if number == self.stop == signal.SIGINT:  # a second Ctrl-C does not wait
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self.stop = number
        if self._waiting:
            self._waiting = False
            raise _Interrupted

    def _on_hangup(self, _number: int, _frame: FrameType | None) -> None:
        self.reload = True
