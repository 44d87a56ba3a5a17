"""Publish a made-up incident, to try a subscriber or an automation."""

import argparse
import os
from datetime import UTC, datetime

from peewit.cli import options

SOURCE, TARGET = "192.0.2.1", "192.0.2.2"  # set aside for examples (RFC 5737), so blocking them does no harm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--severity", choices=("low", "medium", "high"), default="high", help="(default: high)")
    options.add_subset(parser, broker=True)


def run(arguments: argparse.Namespace) -> int:
    config = options.read_config(arguments)

    from peewit.incidents.alert import Alert, Party
    from peewit.outputs.base import Setup
    from peewit.outputs.mqtt.login import Login
    from peewit.outputs.mqtt.publisher import Publisher
    from peewit.outputs.mqtt.session import Session
    from peewit.outputs.mqtt.topics import alert as alert_topic

    sensor, now, number = config.sensor_name(replay=False), datetime.now(UTC), os.urandom(4).hex()
    alert = Alert(
        id=number,
        state="open",
        sensor=sensor,
        time=now,
        first_seen=now,
        last_seen=now,
        category="anomaly",
        severity=arguments.severity,
        confidence=1,
        detector="test",
        protocol=None,
        source=Party(ip=SOURCE),
        target=Party(ip=TARGET),
        packets=0,
        summary="This is a test of peewit's alerts. Nothing has happened.",
        evidence=[],
    )
    # It publishes as a replay does, which leaves the live sensor's session and retained topics alone.
    session = Session(Login(config), f"peewit-{sensor}-{number}")
    publisher = Publisher(Setup(config, sensor, True, None, session), session)
    session.start()
    publisher.emit([alert, alert.model_copy(update={"state": "closed"})])
    publisher.close()
    told = f"{session.address} took the test incident {number}, on {alert_topic(sensor, alert.category)}"
    print(alert.model_dump_json() if config.json_output else told)
    return 0
