import json
import os
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peewit.errors import PeewitError
from peewit.outputs.mqtt.spool import Spool
from peewit.service.state import LEARNED_FILE, OPEN_FILE, StateFolder, check_versions, is_held
from support.alerts import make_alert
from support.disk import full_disk

HALF_A_LETTER = rb'{"version": 1, "learned": {"a": "\ud800"}}'


def learned_in(path):
    found = []
    with closing(StateFolder(path)) as state:
        state.load_learned(found.append)
    return found


def test_what_is_learned_comes_back_and_is_private(tmp_path):
    with closing(StateFolder(tmp_path / "state")) as state:
        state.save_learned({"a": [1.5]})
    assert learned_in(tmp_path / "state") == [{"a": [1.5]}]
    assert [path.stat().st_mode & 0o777 for path in sorted(tmp_path.rglob("*"))] == [0o700, 0o600]


def test_root_leaves_the_files_to_the_folders_owner(root, tmp_path):
    os.chown(tmp_path, 975, 975)
    with closing(StateFolder(tmp_path)) as state, closing(Spool(tmp_path / "spool.sqlite", 1)):
        state.save_learned({})
    assert [path.stat().st_uid for path in tmp_path.iterdir()] == [975] * 3


def test_nothing_is_written_when_nothing_changed(tmp_path):
    with closing(StateFolder(tmp_path)) as state:
        state.save_learned({"a": 1})
        (tmp_path / LEARNED_FILE).unlink()
        state.save_learned({"a": 1})
        state.note_open([])
    assert list(tmp_path.iterdir()) == []


def test_incidents_left_open_are_closed_once(tmp_path):
    with closing(StateFolder(tmp_path)) as state:
        state.note_open([make_alert(1), make_alert(2)])
        state.note_open([make_alert(1, state="closed"), make_alert(2, state="update", packets=999)])
    with closing(StateFolder(tmp_path)) as state:
        (closing_alert,) = state.left_open()
        assert (closing_alert.id, closing_alert.state, closing_alert.packets) == ("00000002", "closed", 999)
        state.note_open([closing_alert])
    with closing(StateFolder(tmp_path)) as state:
        assert state.left_open() == []


def test_a_full_disk_keeps_the_old_state_and_says_so(tmp_path):
    with closing(StateFolder(tmp_path)) as state:
        state.save_learned({"a": 1})
        with full_disk():
            state.save_learned({"a": 2})
        assert "cannot save state" in state.problems()[0]
        assert [json.loads(path.read_text())["learned"] for path in tmp_path.iterdir()] == [{"a": 1}]
        state.save_learned({"a": 2})
        assert state.problems() == []


def test_one_folder_serves_one_process(tmp_path):
    with closing(StateFolder(tmp_path)):
        assert is_held(tmp_path)
        with pytest.raises(PeewitError, match="another peewit is using"):
            StateFolder(tmp_path)
    assert not is_held(tmp_path)


@pytest.mark.parametrize(
    "damage", [b"", b"\0" * 99, b'{"version":1,"lear', b"[]", b'{"version":"1"}', b"[" * 9999, HALF_A_LETTER]
)
def test_a_damaged_file_is_set_aside_with_a_warning(tmp_path, caplog, damage):
    (tmp_path / LEARNED_FILE).write_bytes(damage)
    assert learned_in(tmp_path) == []
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("learned.json.damaged", damage)]
    assert "set aside" in caplog.text


@given(st.data())
def test_a_changed_byte_never_stops_the_start(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("state")
    text = bytearray(json.dumps({"incidents": [make_alert().model_dump(mode="json")], "version": 1}).encode())
    text[data.draw(st.integers(0, len(text) - 4))] = data.draw(st.integers(0, 255))
    (folder / OPEN_FILE).write_bytes(text)
    with closing(StateFolder(folder)) as state:
        assert len(state.left_open()) == 1 or (folder / f"{OPEN_FILE}.damaged").exists()


def test_a_newer_format_is_refused_and_left_untouched(tmp_path):
    (tmp_path / LEARNED_FILE).write_text('{"version": 2}')
    for attempt in (check_versions, learned_in):
        with pytest.raises(PeewitError, match=r"learned\.json has format version 2"):
            attempt(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"version": 2}']
