"""The longer campaign:  KILLS=200 pytest -s tests/service/test_crashes.py"""

import multiprocessing
import os
import random
import time

from support.broker import Broker, free_port, wait_for
from support.command import json_lines
from support.crashing import raise_alerts

KILLS = int(os.environ.get("KILLS", "8"))


def messages(alerts):
    return list(dict.fromkeys((alert["id"], alert["state"]) for alert in alerts))


def test_kill_9_at_any_moment_loses_no_alert_and_damages_no_file(tool, tmp_path):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["peewit.service.sensor", "peewit.outputs.mqtt.publisher"])
    state, printed, chance = tmp_path / "state", tmp_path / "printed", random.Random(1)

    def start(url, numbers):
        ours, theirs = processes.Pipe()
        process = processes.Process(target=raise_alerts, args=(state, url, printed, numbers, theirs))
        process.start()
        assert ours.poll(60)
        return process

    def has_printed_since(size):
        return printed.stat().st_size > size

    with Broker(tool("mosquitto"), tmp_path) as broker:
        subscriber = broker.subscribe("peewit/test/alert/#")
        for run in range(KILLS):
            size = printed.stat().st_size if run else 0
            url = chance.choice([broker.url, broker.url, f"mqtt://127.0.0.1:{free_port()}"])
            process = start(url, range(run << 16, (run + 1) << 16))
            if run % 4 != 3:  # every fourth dies while it starts and recovers
                wait_for(lambda size=size: has_printed_since(size))
            time.sleep(chance.uniform(0, 0.15))
            process.kill()
            process.join()
            assert process.exitcode == -9

        told = messages(json_lines(printed.read_text()))

        def all_delivered():
            process = start(broker.url, [])
            process.join()
            assert process.exitcode == 0
            received = set(messages(subscriber.alerts()))
            return received >= set(told) and all((incident, "closed") in received for incident, _ in received)

        wait_for(all_delivered, 60)
    in_told = set(told)
    opened = [message for message in messages(subscriber.alerts()) if message in in_told and message[1] == "open"]
    assert opened == [message for message in told if message[1] == "open"]
    assert len(opened) >= KILLS // 2
    assert not list(state.glob("*.damaged"))
    print(f"{KILLS} kills; all {len(told)} printed alerts arrived, and every incident was closed")
