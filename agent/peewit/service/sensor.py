"""A pipeline with its state and outputs: what `replay` and `run` have in common."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from peewit.config.schema import Config
from peewit.detect.model import load_model
from peewit.incidents.alert import Alert
from peewit.outputs.base import Setup
from peewit.outputs.fanout import Outputs
from peewit.pipeline import Pipeline
from peewit.service.state import StateFolder

if TYPE_CHECKING:
    from peewit.outputs.mqtt.session import Session


class Sensor:
    """Entering opens the outputs. Leaving, for whatever reason, closes the incidents, saves and delivers."""

    def __init__(self, config: Config, *, replay: bool, state_dir: Path | None) -> None:
        self.config = config
        self.name = config.sensor_name(replay=replay)
        self.model = load_model(config.model)
        self.pipeline = Pipeline(self.model, config, sensor=self.name, replay=replay)
        self._replay = replay
        self._state = StateFolder(state_dir) if state_dir else None
        # A replay shares only what is learned: its incidents and its alerts are not the live sensor's.
        self._live_state = None if replay else self._state
        if self._state:
            self._state.load_learned(self.pipeline.restore)
        self._left_open = self._live_state.left_open() if self._live_state else []
        self.outputs = Outputs(Setup(config, self.name, replay, None if replay else state_dir, self._session()))

    def __enter__(self) -> Self:
        self.outputs.start()
        self.deliver(self._left_open)
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as afterwards:
            if self._state:
                afterwards.callback(self._state.close)
            afterwards.callback(self.outputs.close)
            self.deliver(self.pipeline.finish())
            self.save()

    def deliver(self, alerts: Sequence[Alert]) -> None:
        # Noted as open before anyone is told, and as closed only afterwards: a crash can repeat a closing, not skip it.
        if self._live_state:
            self._live_state.note_open([alert for alert in alerts if alert.state != "closed"])
        self.outputs.emit(alerts)
        if self._live_state:
            self._live_state.note_open([alert for alert in alerts if alert.state == "closed"])

    def save(self) -> None:
        if self._state:
            self._state.save_learned(self.pipeline.learned())

    def reconfigure(self, config: Config) -> None:
        model = load_model(config.model)
        self.pipeline.reconfigure(model, config)
        self.config, self.model = config, model

    def problems(self) -> list[str]:
        return self.outputs.problems() + (self._state.problems() if self._state else [])

    def counts(self) -> dict[str, int]:
        return {
            "packets": self.pipeline.packets,
            "messages": self.pipeline.messages,
            "undecoded": self.pipeline.undecoded.total(),
            "shed": self.pipeline.shed,
            "incidents": self.pipeline.incidents,
            **self.outputs.counts(),
        }

    def _session(self) -> "Session | None":
        if self.config.broker is None:
            return None
        from peewit.outputs.mqtt.login import Login
        from peewit.outputs.mqtt.session import Session

        if self._replay:  # a broker drops the older of two clients with one id
            return Session(Login(self.config), f"peewit-{self.name}-{os.urandom(4).hex()}")
        return Session(Login(self.config), f"peewit-{self.name}", self.pipeline.ignore_session)
