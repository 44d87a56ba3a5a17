"""A pipeline with its state and outputs: what `replay` and `run` have in common."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from peewit.config.schema import Config
from peewit.detect.model import load_model
from peewit.errors import PeewitError
from peewit.incidents.alert import Alert
from peewit.incidents.settings import Rule
from peewit.outputs.base import Setup
from peewit.outputs.fanout import Outputs
from peewit.pipeline import Pipeline
from peewit.service.rules import read_rules, rules_stamp
from peewit.service.state import StateFolder

if TYPE_CHECKING:
    from peewit.evidence.recorder import Recorder
    from peewit.outputs.mqtt.session import Session

log = logging.getLogger(__name__)


class Sensor:
    """Entering opens the outputs. Leaving, for whatever reason, closes the incidents, saves and delivers."""

    def __init__(self, config: Config, *, replay: bool, state_dir: Path | None) -> None:
        self.config = config
        self.name = config.sensor_name(replay=replay)
        self.model = load_model(config.model)
        if not self.model.metadata.validated:
            log.warning("the model %s was never measured on captures, so its alerts may be wrong", self.model.name)
        self.pipeline = Pipeline(self.model, config, sensor=self.name, replay=replay)
        self._replay = replay
        self._state = StateFolder(state_dir) if state_dir else None
        # A replay shares only what is learned: its incidents and its alerts are not the live sensor's.
        self._live_state = None if replay else self._state
        if self._state:
            self._state.load_learned(self.pipeline.restore)
        self._left_open = self._live_state.left_open() if self._live_state else []
        self._rules: list[Rule] = []  # those of the state folder
        self._rules_stamp: tuple[int, int] | None = None
        self._rules_problems: list[str] = []
        self.notice_rules()
        self.listeners: list[Callable[[Sequence[Alert]], None]] = []
        kept_in = None if replay else state_dir
        self.outputs = Outputs(Setup(config, self.name, replay, kept_in, self._session(), self._recorder()))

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
        for listener in self.listeners:
            listener(alerts)
        if self._live_state:
            self._live_state.note_open([alert for alert in alerts if alert.state == "closed"])

    def save(self) -> None:
        if self._state:
            self._state.save_learned(self.pipeline.learned())

    def reconfigure(self, config: Config) -> None:
        model = load_model(config.model)
        self.pipeline.reconfigure(model, config)
        self.pipeline.allow([*config.allow, *self._rules])
        self.config, self.model = config, model

    def notice_rules(self) -> bool:
        """Takes up the rules of `peewit allow`, if they have changed."""
        if self._state is None or (stamp := rules_stamp(self._state.path)) == self._rules_stamp:
            return False
        self._rules_stamp = stamp
        try:
            self._rules, self._rules_problems = read_rules(self._state.path), []
        except PeewitError as error:
            self._rules_problems = [str(error)]
            return False
        self.pipeline.allow([*self.config.allow, *self._rules])
        return True

    def problems(self) -> list[str]:
        return self.outputs.problems() + self._rules_problems + (self._state.problems() if self._state else [])

    def counts(self) -> dict[str, int]:
        return {
            "packets": self.pipeline.packets,
            "messages": self.pipeline.messages,
            "undecoded": self.pipeline.undecoded.total(),
            "shed": self.pipeline.shed,
            "incidents": self.pipeline.incidents,
            "allowed": self.pipeline.allowed,
            **self.outputs.counts(),
        }

    def _recorder(self) -> "Recorder | None":
        if not self.config.eve and not self.config.evidence:
            return None
        from peewit.evidence.recorder import Recorder

        recorder = Recorder(payloads=self.config.evidence_payloads)
        self.pipeline.taps.append(recorder)
        return recorder

    def _session(self) -> "Session | None":
        if self.config.broker is None:
            return None
        from peewit.outputs.mqtt.login import Login
        from peewit.outputs.mqtt.session import Session

        if self._replay:  # a broker drops the older of two clients with one id
            return Session(Login(self.config), f"peewit-{self.name}-{os.urandom(4).hex()}")
        return Session(Login(self.config), f"peewit-{self.name}", self.pipeline.ignore_session)
