"""Finds out whether the broker would take this sensor's messages, without disturbing a sensor that is running."""

import os
import time

from paho.mqtt.reasoncodes import ReasonCode

from peewit.config.schema import Config
from peewit.errors import PeewitError
from peewit.outputs.mqtt import topics
from peewit.outputs.mqtt.login import Login
from peewit.outputs.mqtt.session import Connection, Session


class _Probe:
    def __init__(self, topic: str) -> None:
        self.answers: list[ReasonCode] = []
        self._topic = topic

    def connected(self, connection: Connection) -> None:
        connection.publish(self._topic, "{}", then=self.answers.append)

    def send(self, connection: Connection) -> None:
        pass


def try_broker(config: Config, sensor: str) -> str:
    session = Session(Login(config), f"peewit-{sensor}-{os.urandom(4).hex()}")
    probe = _Probe(topics.check(sensor))
    session.members.append(probe)
    session.start()
    while not probe.answers and not session.problem:  # the session's own patience ends this
        time.sleep(0.02)
    problem = session.problem
    session.stop()
    if not probe.answers:
        raise PeewitError(problem)
    if probe.answers[0].is_failure:
        raise PeewitError(f"{session.address} refuses the messages; let this user write to peewit/{sensor}/#")
    return f"{session.address} accepts the login and a test message"
