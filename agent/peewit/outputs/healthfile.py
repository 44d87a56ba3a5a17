"""The newest health in a file, for a container's health check or a sensor without a broker."""

from pathlib import Path

from peewit.outputs.base import Output
from peewit.outputs.health import Health
from peewit.stored import write_privately
from peewit.text import reason


class HealthFile(Output):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._problems: list[str] = []

    def report(self, health: Health) -> None:
        try:
            write_privately(self._path, health.model_dump_json() + "\n")
            self._problems = []
        except OSError as error:
            self._problems = [f"cannot write {self._path}: {reason(error)}"]

    def problems(self) -> list[str]:
        return self._problems
