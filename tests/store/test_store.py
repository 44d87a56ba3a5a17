import json
import os
import random
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from peewit.devices.records import Changes, DeviceEvent
from peewit.errors import PeewitError
from peewit.store import retention
from peewit.store.reader import read_store
from peewit.store.schema import DAY, HOUR, STORE_FILE, TABLES
from peewit.store.vendors import vendor_of
from peewit.store.writer import StoreWriter
from support.alerts import MOMENT, make_alert
from support.disk import full_disk
from support.store import NOW, activity, fill, make_contact, make_device, stored


def rows(folder):
    with closing(sqlite3.connect(folder / STORE_FILE)) as database:
        return {table: database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in TABLES}


def test_records_come_back_as_they_went_in(tmp_path):
    device = make_device(1, name="<b>\x1b", services=[("tcp", 80)], vlan=7, learned=0.25)
    contacts = [make_contact(1), make_contact(1, None, protocol="icmp", port=None, bytes_sent=1)]
    event = DeviceEvent("new_contact", NOW, device, contacts[0])
    fill(
        tmp_path,
        activity([1], contacts=()),
        activity([1], contacts=()),
        Changes([device], contacts, [], []),
        events=[event],
    )
    with read_store(tmp_path) as store:
        assert (store.devices(), store.contacts(device.id), list(store.latest_events())) == (
            [device],
            contacts,
            [event],
        )
        assert store.traffic_by_hour(0, device.id) == {NOW // HOUR * HOUR: (2000, 400)}
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [(STORE_FILE, 0o600)]


def test_a_reader_and_the_writer_do_not_wait_for_each_other(tmp_path):
    with closing(StoreWriter(tmp_path)) as writer:
        assert writer.open()
        with read_store(tmp_path) as before:
            writer.add_alerts([make_alert()])
            assert writer.commit()
            assert (before.incidents(), stored(tmp_path, "incidents")) == ([], [make_alert()])
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_root_leaves_the_files_to_the_folders_owner(root, tmp_path):
    os.chown(tmp_path, 975, 975)
    with closing(StoreWriter(tmp_path)) as writer:
        writer.add_alerts([make_alert()])
        writer.commit()
        assert [file.stat().st_uid for file in tmp_path.iterdir()] == [975] * 3


def test_thirty_days_are_counted_back_from_the_newest_packet(tmp_path):
    fill(tmp_path, activity([1]), alerts=[make_alert(state="closed")])
    fill(tmp_path, activity([2], NOW + 29 * DAY))
    assert (len(stored(tmp_path, "devices")), len(stored(tmp_path, "incidents"))) == (2, 1)
    fill(tmp_path, *(activity([2], NOW + 31 * DAY + hour * HOUR) for hour in range(13)))
    assert ([device.id for device in stored(tmp_path, "devices")], stored(tmp_path, "incidents")) == (["000002"], [])
    assert rows(tmp_path).items() >= {"device": 1, "contact": 1, "traffic": 14, "incident": 0}.items()


@pytest.mark.parametrize("leap", [40 * DAY, 70 * 365 * DAY, -NOW], ids=["weeks ahead", "decades ahead", "to 1970"])
def test_a_clock_that_is_wrong_for_hours_costs_no_history(tmp_path, leap):
    fill(tmp_path, *(activity([1], NOW + hour * HOUR) for hour in range(20)), alerts=[make_alert(state="closed")])
    fill(tmp_path, *(activity([2], NOW + leap + hour * HOUR) for hour in range(6)), activity([2], NOW + DAY))
    assert len(stored(tmp_path, "traffic_by_hour", 0, "000001")) == 20
    assert (len(stored(tmp_path, "devices")), len(stored(tmp_path, "incidents"))) == (2, 1)


def test_half_a_year_of_churn_leaves_the_store_flat(tmp_path):
    """Each day brings five new MACs with new contacts, an event for each, and an incident."""
    sizes = []
    for month in range(6):
        with closing(StoreWriter(tmp_path, durable=False)) as writer:
            for day in range(30 * month, 30 * month + 30):
                numbers, time = range(5 * day, 5 * day + 5), NOW + day * DAY
                moment = MOMENT + timedelta(day)
                for hour in range(0, 24, 4):
                    writer.add_changes(activity(numbers, time + hour * HOUR, [f"cdn{day}-{hour}.example"]))
                writer.add_events([DeviceEvent("new_device", time, make_device(number)) for number in numbers])
                writer.add_alerts([make_alert(day, state="closed", time=moment, last_seen=moment)])
                writer.release_contacts(everything=True)
                assert writer.commit()
        sizes.append((tmp_path / STORE_FILE).stat().st_size)
    assert sizes[5] < 1.05 * sizes[1]
    assert len(stored(tmp_path, "devices")) == 5 * 31


def test_noise_pushes_out_neither_severe_incidents_nor_other_devices_contacts(tmp_path, monkeypatch):
    for limit in "MAX_INCIDENTS", "MAX_CONTACTS":
        monkeypatch.setattr(retention, limit, 20)
    noise = [make_alert(number, severity="low", state="closed") for number in range(1, 100)]
    chatter = activity([2], NOW + HOUR, [f"peer{number}.example" for number in range(100)])
    fill(tmp_path, activity([1]), chatter, alerts=[make_alert(0, severity="high", state="closed"), *noise])
    assert [int(alert.id, 16) for alert in stored(tmp_path, "incidents")] == [0, *range(81, 100)]
    assert stored(tmp_path, "contacts", "000001") == [make_contact(1)]
    assert rows(tmp_path)["contact"] <= 20


def test_what_a_full_disk_refuses_is_written_once_later(tmp_path):
    fill(tmp_path, activity([1]))
    with closing(StoreWriter(tmp_path)) as writer:
        with full_disk():
            writer.add_changes(activity([1]))
            writer.add_alerts([make_alert()])
            assert not writer.commit() and "cannot save to" in writer.problem
            assert len(stored(tmp_path, "devices")) == 1
        assert writer.commit() and writer.problem is None
    assert list(stored(tmp_path, "traffic_by_hour", 0).values()) == [(2000, 400)]
    assert stored(tmp_path, "incidents") == [make_alert()]
    assert stored(tmp_path, "contacts", "000001") == [make_contact(1, bytes_sent=2 * 48113, bytes_received=2 * 9120)]


def test_a_store_that_is_deleted_is_made_again(tmp_path):
    with closing(StoreWriter(tmp_path)) as writer:
        writer.open()
        (tmp_path / STORE_FILE).unlink()
        writer.add_alerts([make_alert()])
        assert writer.commit()
        assert stored(tmp_path, "incidents") == [make_alert()]


def test_one_bad_page_loses_no_other_table(tmp_path, caplog):
    fill(tmp_path, activity(range(20)), alerts=[make_alert()])
    with closing(sqlite3.connect(tmp_path / STORE_FILE)) as database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'traffic'")
    with (tmp_path / STORE_FILE).open("r+b") as file:
        file.seek((page - 1) * 1024)
        file.write(bytes(1024))
    with pytest.raises(PeewitError, match="the sensor saves what it can"):
        stored(tmp_path, "traffic_by_hour", 0)
    with closing(StoreWriter(tmp_path)) as writer:
        assert writer.open()
    assert "set aside as store.sqlite.damaged" in caplog.text
    assert (len(stored(tmp_path, "devices")), stored(tmp_path, "incidents")) == (20, [make_alert()])
    assert stored(tmp_path, "traffic_by_hour", 0) == {}


def test_a_flipped_bit_gives_a_reader_no_traceback_and_does_not_stop_the_writer(tmp_path):
    sound = fill(
        tmp_path, activity([1, 2]), alerts=[make_alert()], events=[DeviceEvent("new_device", NOW, make_device())]
    )
    content, chance = (sound / STORE_FILE).read_bytes(), random.Random(1)
    used = [offset for offset, byte in enumerate(content) if byte and offset not in range(60, 64)]  # not the version
    for trial in range(int(os.environ.get("FLIPS", "60"))):
        folder, flipped = tmp_path / str(trial), bytearray(content)
        folder.mkdir()
        flipped[chance.choice(used)] ^= 1 << chance.randrange(8)
        (folder / STORE_FILE).write_bytes(flipped)
        try:
            with read_store(folder) as store:
                json.dumps(
                    [store.devices(), store.contacts("000001"), list(store.latest_events()), store.peers("000001")]
                )
                assert len(store.incidents()) <= 1 and len(store.traffic_by_hour(0)) <= 2
        except PeewitError as error:
            assert "cannot read" in str(error)
        fill(folder, activity([3]), alerts=[make_alert(7)])
        assert stored(folder, "incidents", id_prefix="00000007")


@pytest.mark.parametrize(
    ("macs", "vendor"),
    [
        (["ec:71:db:00:00:20"], "Reolink Innovation"),
        (["da:a1:19:00:00:01"], "private address"),
        (["02:00:00:00:00:01", "b8:27:eb:00:00:01"], "Raspberry Pi Foundation"),
        ([], None),
    ],
)
def test_vendors(macs, vendor):
    assert vendor_of(macs) == vendor
