"""What a live sensor listens to."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Protocol

from peewit.config.schema import Config
from peewit.errors import PeewitError
from peewit.incidents.alert import Alert
from peewit.memory import unmap_startup_code
from peewit.pipeline import Pipeline


class Source(Protocol):
    """`str` names it for people."""

    @property
    def dropped(self) -> int:
        """How much was lost before it could be read."""

    def poll(self, timeout: float) -> Iterator[list[Alert]]:
        """Feeds the pipeline all that has arrived, waiting for more up to `timeout`; yields each batch's alerts."""

    def blindness(self) -> list[str]:
        """Why an attack would go unseen now, in words."""


class Interfaces:
    def __init__(self, config: Config, pipeline: Pipeline, cleanup: ExitStack) -> None:
        from peewit.capture.live import LiveCapture

        self._names = config.interfaces
        self._pipeline = pipeline
        self._capture = cleanup.enter_context(LiveCapture(config.interfaces, config.promiscuous, config.filter))

    def __str__(self) -> str:
        return ", ".join(self._names)

    @property
    def dropped(self) -> int:
        return self._capture.dropped

    def poll(self, timeout: float) -> Iterator[list[Alert]]:
        for frames in self._capture.read(timeout):
            yield self._pipeline.feed(frames)

    def blindness(self) -> list[str]:
        return [
            f"blind on {name}: the interface is down or gone; bring it up, or name another"
            for name in self._capture.down
        ]


def _interfaces(config: Config, pipeline: Pipeline, cleanup: ExitStack) -> Source | None:
    return Interfaces(config, pipeline, cleanup) if config.interfaces else None


def _broker(config: Config, pipeline: Pipeline, cleanup: ExitStack) -> Source | None:
    if not config.watch_broker:
        return None
    from peewit.watch.source import BrokerSource

    return BrokerSource(config, pipeline, cleanup)


# Each gives None when it is switched off. Only the first that is on may wait; the others are drained after it.
SOURCES: list[Callable[[Config, Pipeline, ExitStack], Source | None]] = [_interfaces, _broker]


def open_sources(config: Config, pipeline: Pipeline, cleanup: ExitStack) -> list[Source]:
    unmap_startup_code()  # before the rings add their memory
    sources = [source for make in SOURCES if (source := make(config, pipeline, cleanup))]
    if not sources:
        raise PeewitError("nothing to listen to; give --interface NAME or --watch-broker, or set `interfaces`")
    return sources
