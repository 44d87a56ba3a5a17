"""Files that a release has written must open in every later one. Add a folder for a new version; change no old one."""

import json
import shutil
from pathlib import Path

from peewit.config.load import load_config
from peewit.config.schema import Config
from peewit.service.sensor import Sensor
from support.broker import Broker, wait_for

VERSION_1 = Path(__file__).parents[1] / "stored/version-1"


def test_the_first_configuration_format():
    config = load_config(VERSION_1 / "peewit.toml", {}, {})
    assert (config.sensor, config.interfaces, config.max_cpu) == ("hall-pi", ["eth0", "wlan0"], 25)


def test_the_first_state_and_spool_formats(tool, tmp_path):
    state = shutil.copytree(VERSION_1, tmp_path / "state")
    with Broker(tool("mosquitto"), tmp_path) as broker:
        subscriber = broker.subscribe()
        with Sensor(Config(broker=broker.url, sensor="test"), replay=False, state_dir=state) as sensor:
            assert len(sensor.pipeline.learned()["devices"]) == 10
            wait_for(lambda: len(subscriber.alerts()) == 4)
    told = [(int(alert["id"]), alert["state"]) for alert in subscriber.alerts()]
    assert told == [(1, "open"), (2, "open"), (1, "closed"), (2, "closed")]
    assert json.loads((state / "open-incidents.json").read_text())["incidents"] == []
    assert not list(state.glob("*.damaged"))
