import sqlite3
from contextlib import closing

import pytest

from peewit.errors import PeewitError
from peewit.service import names
from peewit.service.keeper import SAVE_SECONDS, Keeper
from peewit.service.state import is_held, release
from peewit.store.schema import STORE_FILE
from support.alerts import make_alert
from support.disk import full_disk
from support.store import ScriptedPipeline, activity, make_contact, stored

HALF_A_LETTER = rb'{"version": 1, "learned": {"a": "\ud800"}}'


class Run:
    """A keeper with a scripted pipeline, and a clock that the test winds."""

    def __init__(self, folder, replay=False):
        self.seconds, self.pipeline = 0, ScriptedPipeline()
        self.keeper = Keeper(
            folder, self.pipeline, self.pipeline.take_changes, [], replay=replay, clock=lambda: self.seconds
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.keeper.close()

    def wait(self, seconds):
        self.seconds += seconds
        self.keeper.do_what_is_due()


def test_what_is_learned_comes_back_and_is_private(tmp_path):
    with Run(tmp_path / "state") as run:
        run.pipeline.state, run.pipeline.changes = {"a": [1.5], "gone": 1}, activity([1])
        run.keeper.save_everything()
        del run.pipeline.state["gone"]
        run.keeper.save_everything()
    with Run(tmp_path / "state") as run:
        assert (run.pipeline.state, run.pipeline.contacts) == ({"a": [1.5]}, [make_contact(1)])
    assert [path.stat().st_mode & 0o777 for path in sorted(tmp_path.rglob("*"))] == [0o700, 0o600]


def test_nothing_is_written_when_nothing_changed(tmp_path):
    with Run(tmp_path) as run:
        run.pipeline.state = {"a": 1}
        run.keeper.save_everything()
        size = (tmp_path / f"{STORE_FILE}-wal").stat().st_size
        run.keeper.save_everything()
        run.wait(SAVE_SECONDS)
        assert (tmp_path / f"{STORE_FILE}-wal").stat().st_size == size > 0


def test_a_new_device_is_written_at_once_but_a_stream_of_forged_ones_is_not(tmp_path):
    with Run(tmp_path) as run:
        for number in range(200):
            run.pipeline.changes, run.pipeline.has_new_devices = activity([number]), True
            run.pipeline.state[f"device:{number:06x}"] = {}
            run.wait(0)
            if number == 0:
                assert (len(stored(tmp_path, "devices")), stored(tmp_path, "learned")) == (1, {"device:000000": {}})
        assert len(stored(tmp_path, "devices")) == 64


def test_figures_are_written_within_minutes_and_every_devices_contacts_get_their_turn(tmp_path):
    with Run(tmp_path) as run:
        for _ in range(10):
            run.wait(SAVE_SECONDS)
        for save in range(18):
            run.pipeline.changes = activity(range(30), contacts=[f"{number}.example" for number in range(20)])
            run.wait(SAVE_SECONDS)
            assert stored(tmp_path, "traffic_by_hour", 0, "00001d").popitem()[1].sent == 1000 * (save + 1)
        assert all(stored(tmp_path, "peers", f"{number:06x}") for number in range(30))


def test_incidents_left_open_are_closed_once_and_only_by_their_own_kind_of_run(tmp_path):
    with Run(tmp_path) as run:
        run.keeper.record([make_alert(1), make_alert(2), make_alert(3, replay=True)])
        run.keeper.record([make_alert(1, state="closed"), make_alert(2, state="update", packets=999)])
    with Run(tmp_path, replay=True) as run:
        assert run.keeper.left_open == []
    with Run(tmp_path) as run:
        [closing_alert] = run.keeper.left_open
        assert (closing_alert.id, closing_alert.state, closing_alert.packets) == ("00000002", "closed", 999)
        run.keeper.record([closing_alert])
    assert [alert.state for alert in stored(tmp_path, "incidents")] == ["closed"] * 3


def test_names_and_forgetting_reach_a_running_sensor(tmp_path):
    with Run(tmp_path) as run:
        run.pipeline.state, run.pipeline.changes = {"device:000001": 1, "device:000002": 2}, activity([1, 2])
        run.keeper.save_everything()
        names.rename(tmp_path, "000002", " Hall camera ")
        names.ask_to_forget(tmp_path, "000001")
        run.wait(1)
        assert (run.pipeline.names, run.pipeline.forgotten) == ({"000002": "Hall camera"}, ["000001"])
        assert stored(tmp_path, "learned") == {"device:000002": 2}
        assert [stored(tmp_path, "peers", device) for device in ("000001", "000002")] == [[], ["reolink.com"]]
        assert names.to_forget(tmp_path) == set()
        (tmp_path / names.NAMES_FILE).write_text("{")
        run.wait(1)
        assert "names.json is damaged" in run.keeper.problems()[0]
        assert run.pipeline.names == {"000002": "Hall camera"}


def test_a_full_disk_at_the_start_still_restores_and_says_so(tmp_path):
    with Run(tmp_path) as run:
        run.pipeline.state = {"a": 1}
        run.keeper.save_everything()
    with full_disk():
        run = Run(tmp_path)
        assert run.pipeline.state == {"a": 1}
        run.keeper.record([make_alert()])
        assert "cannot save to" in run.keeper.problems()[0]
    with run:
        run.wait(30)
        assert (run.keeper.problems(), stored(tmp_path, "incidents")) == ([], [make_alert()])


def test_a_folder_that_cannot_be_made_is_a_problem_and_no_stop(tmp_path):
    with Run(tmp_path / "folder" / ("x" * 300)) as run:
        run.keeper.record([make_alert()])
        run.wait(SAVE_SECONDS)
        assert "cannot save to" in run.keeper.problems()[-1]


def test_one_damaged_row_costs_only_what_it_held(tmp_path, caplog):
    with Run(tmp_path) as run:
        run.pipeline.state = {"a": 1, "b": 2}
        run.keeper.save_everything()
    with closing(sqlite3.connect(tmp_path / STORE_FILE)) as database, database:
        database.execute("UPDATE learned SET zipped_json = x'0102' WHERE name = 'a'")
    with Run(tmp_path) as run:
        assert (run.pipeline.state, "will be learned again" in caplog.text) == ({"b": 2}, True)


def test_one_folder_serves_one_process(tmp_path):
    with Run(tmp_path):
        assert is_held(tmp_path)
        with pytest.raises(PeewitError, match="another peewit is using"):
            Run(tmp_path)
    assert not is_held(tmp_path)


@pytest.mark.parametrize("name", ["learned.json", STORE_FILE])
@pytest.mark.parametrize("damage", [b"\0" * 999, b'{"version":1,"lear', b'{"version":"1"}', b"[" * 9999, HALF_A_LETTER])
def test_a_damaged_file_is_set_aside_with_a_warning(tmp_path, caplog, name, damage):
    (tmp_path / name).write_bytes(damage)
    with Run(tmp_path) as run:
        assert (run.pipeline.state, run.keeper.problems()) == ({}, [])
    assert (tmp_path / f"{name}.damaged").read_bytes() == damage
    assert "set aside" in caplog.text


def test_a_newer_store_is_refused_and_left_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / STORE_FILE)) as database:
        database.execute("PRAGMA user_version = 2")
    before = (tmp_path / STORE_FILE).read_bytes()
    for attempt in Run, lambda folder: stored(folder, "devices"):
        with pytest.raises(PeewitError, match=r"store\.sqlite has format version 2"):
            attempt(tmp_path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_a_start_that_fails_leaves_the_old_release_its_files(tmp_path):
    for learned in 1, 2:  # the old release goes on learning in between
        (tmp_path / "learned.json").write_text(f'{{"version": 1, "learned": {learned}}}')
        run = Run(tmp_path)
        assert run.pipeline.state == {"version-1": learned} and (tmp_path / "learned.json").exists()
        release(run.keeper._lock)  # as when the process ends
    with run:
        run.keeper._lock = None
        run.wait(10)
        assert not (tmp_path / "learned.json").exists()
