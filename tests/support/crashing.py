"""A live sensor that raises alerts and saves its state without pause, for a test to kill."""

import os
import sys

from peewit.config.schema import Config
from peewit.service.sensor import Sensor
from support.alerts import make_alert


def raise_alerts(state_dir, url, printed, numbers, starting):
    """Opens an incident for each number and closes the one before. What it prints is appended to `printed`."""
    os.dup2(os.open(printed, os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.stdout.fileno())
    config = Config(broker=url, sensor="test", json=True)
    starting.send(True)
    with Sensor(config, replay=False, state_dir=state_dir) as sensor:
        for number in numbers:
            closing = [make_alert(number - 1, state="closed")] if number > numbers[0] else []
            sensor.deliver([make_alert(number), *closing])
            sensor.save()
