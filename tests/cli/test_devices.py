"""`peewit devices` and `peewit incidents`, on a made-up store."""

import os
import shlex
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from peewit.cli import lookup, main
from peewit.devices.records import Changes
from peewit.incidents.alert import Party
from peewit.service.names import to_forget
from peewit.store.schema import STORE_FILE
from support.alerts import make_alert
from support.command import environment, json_lines
from support.store import activity, fill, make_contact, make_device


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"XDG_STATE_HOME": str(tmp_path)})
    monkeypatch.setattr(lookup, "SERVICE_STATE", tmp_path / "service")
    monkeypatch.setattr(lookup, "SERVICE_CONFIG", tmp_path / "service.toml")

    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.fixture
def home(tmp_path):
    phone = make_device(3, name="Ann\x1b[2J", macs=["da:a1:19:00:00:01"])
    return fill(
        tmp_path / "peewit/hall", activity([1, 2]), Changes([phone], [make_contact(3, "secret.example")], [], [])
    )


@pytest.mark.parametrize("words", [["devices"], ["devices", "--json"], ["devices", "camera-1"], ["incidents"]])
def test_a_closed_pipe_is_not_blamed_on_the_store(home, words):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        command = [sys.executable, "-u", "-m", "peewit", *words, "--state-dir", home]
        result = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, text=True, env=environment())
    assert (result.returncode, result.stderr) == (141, "")


def test_the_json_is_the_contracts(run, home):
    [device] = json_lines(run("devices", "CAMERA-1", "--json"))
    seen = {"first_seen": "2026-03-01T10:15:02.000Z", "last_seen": "2026-03-01T10:15:02.000Z"}
    contact = {"name": "reolink.com", "address": "203.0.113.10", "protocol": "tcp", "port": 443}
    expected = seen | {
        "id": "000001",
        "name": "camera-1",
        "vendor": "Reolink Innovation",
        "macs": ["ec:71:db:00:00:01"],
        "addresses": ["10.0.0.1"],
        "roles": ["fixed-function"],
        "contacts": [contact | {"bytes_sent": 48113, "bytes_received": 9120} | seen],
    }
    assert device.items() >= expected.items()


def test_the_list_has_vendors_and_domains_and_names_stay_text(run, home):
    _, phone, camera, _ = run("devices").splitlines()
    assert "Ann\\x1b[2J" in phone and "private address" in phone
    assert "Reolink" in camera and "reolink.com" in camera


@pytest.mark.parametrize("wanted", ["000002", "camera-2", "10.0.0.2", "EC-71-DB-00-00-02", "era-2"])
def test_a_device_is_found_by_whatever_the_owner_knows(run, home, wanted):
    shown = run("devices", wanted)
    assert "camera-2 (000002)" in shown and "TCP 443 (HTTPS)  48 kB" in shown


def test_the_list_gives_the_vlan_and_after_the_domains_the_addresses_without_one(run, tmp_path):
    contacts = [make_contact(1, None, address="203.0.113.7", bytes_sent=10**7), make_contact(1)]
    fill(tmp_path / "peewit/hall", Changes([make_device(1, vlan=20)], contacts, [], []))
    assert "10.0.0.1 (VLAN 20)" in run("devices") and run("devices").endswith("reolink.com, 203.0.113.7\n")


def test_a_peers_many_ports_make_one_line_with_their_total(run, tmp_path):
    contacts = [make_contact(1, None, port=20_000 + n, bytes_sent=1000 * n) for n in range(1, 10)]
    fill(tmp_path / "peewit/hall", Changes([make_device(1)], [*contacts, make_contact(1)], [], []))
    *_, heading, peer, cloud = run("devices", "camera-1").splitlines()
    assert heading.startswith("TALKS TO") and cloud.startswith("reolink.com")
    assert "TCP 20009 and 8 more ports  45 kB" in peer


def test_an_address_finds_its_present_holder_before_an_earlier_one(run, tmp_path):
    moved = make_device(2, addresses=["10.0.0.2", "10.0.0.1", "10.0.0.9"])
    fill(tmp_path / "peewit/hall", Changes([make_device(1), moved], [], [], []))
    assert "camera-1" in run("devices", "10.0.0.1") and "camera-2" in run("devices", "10.0.0.9")


def test_a_doubtful_name_is_refused(run, home):
    assert "2 devices match camera" in run("devices", "camera", status=2)
    assert "there is no device era-2" in run("devices", "--forget", "era-2", status=2)


def test_a_device_is_renamed_and_forgotten_without_a_trace(run, home):
    assert "Phone (000003)" in run("devices", "10.0.0.3", "--rename", "Phone")
    assert "one line" in run("devices", "phone", "--rename", "a\nb", status=2)
    assert b"secret.example" in (home / STORE_FILE).read_bytes()
    assert "Forgot Phone" in run("devices", "--forget", "phone")
    assert [device["id"] for device in json_lines(run("devices", "--json"))] == ["000001", "000002"]
    assert not any(word in file.read_bytes() for file in home.iterdir() for word in (b"secret.example", b"Phone"))
    assert to_forget(home) == {"000003"}  # for the sensor's next start


def test_incidents_are_filtered(run, tmp_path):
    def alert(number, hours_ago, **changes):
        moment = datetime.now(UTC) - timedelta(hours=hours_ago)
        return make_alert(number, state="closed", time=moment, first_seen=moment, last_seen=moment, **changes)

    alerts = [
        alert(1, 30, severity="high", target=Party(ip="10.0.0.77", mac="ec:71:db:00:00:01")),
        alert(2, 5, severity="low", source=Party(ip="10.0.0.1", mac="02:00:00:00:00:09")),  # another had its address
        alert(3, 1, source=Party(ip="198.51.100.7")),
    ]
    fill(tmp_path / "peewit/hall", activity([1], time.time_ns()), alerts=alerts)

    def listed(*filters):
        return [int(alert["id"]) for alert in json_lines(run("incidents", "--json", *filters))]

    assert (listed(), listed("--since", "12h"), listed("--since", "2001-02-03 04:05")) == ([1, 2, 3], [2, 3], [1, 2, 3])
    assert (listed("--severity", "medium"), listed("--severity", "HIGH", "--since", "1d")) == ([1, 3], [])
    assert (listed("--device", "camera-1"), listed("--device", "198.51.100.7")) == ([1], [3])
    assert "expected a length of time" in run("incidents", "--since", "yesterday", status=2)


def test_a_folder_that_no_sensor_used_is_not_taken_for_a_quiet_one(run, tmp_path):
    own = fill(tmp_path / "own state", alerts=[make_alert()])
    (tmp_path / "peewit/hall").mkdir(parents=True)
    assert "give the --config or --state-dir" in run("incidents", status=2)
    assert "No sensor has kept anything" in run("incidents", "--state-dir", tmp_path / "peewit/hall")
    (tmp_path / "service.toml").write_text(f'state_dir = "{own.name}"')
    assert "probed 206 ports" in run("incidents")


def test_the_suggested_commands_find_the_same_sensor(run, tmp_path):
    fill(tmp_path / "own", alerts=[make_alert()])
    (config := tmp_path / "my sensor.toml").write_text('state_dir = "own"')
    allowed = run(*shlex.split(run("incidents", "0000", "--config", config).rpartition("Normal?")[2])[1:])
    assert "Removed" in run(*shlex.split(allowed.rpartition("To undo it:")[2])[1:])


def test_times_are_local_and_no_heavy_library_is_loaded(home):
    fill(home, alerts=[make_alert()])
    script = f"""if True:
        import sys, peewit.cli
        for command in "devices", "incidents":
            peewit.cli.main([command, "--state-dir", {str(home)!r}])
        assert not sys.modules.keys() & {{"numpy", "onnxruntime", "rich", "scapy"}}"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, env={"TZ": "JST-9"})
    assert "2026-03-01 19:15  reolink.com" in printed and "2026-03-01 19:15:02 JST" in printed
