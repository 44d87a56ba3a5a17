import csv
import json

from peewit.capture.files import CaptureFiles
from support.command import json_lines, peewit
from support.traffic import feature_tables


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def test_the_csv_holds_the_extractors_values_exactly(scan, tmp_path):
    result = peewit("features", scan, "--stats", tmp_path / "stats")
    rows = rows_of(result.stdout)
    tables = list(feature_tables(CaptureFiles([scan])))
    assert (result.returncode, result.stderr, len(rows)) == (0, "", 1000)
    assert list(rows[0]) == list(tables[0])
    for name, first in tables[0].items():
        parse = str if first.dtype == object else first.dtype.type
        assert [parse(row[name]) for row in rows] == [value for table in tables for value in table[name]]
    assert json.loads((tmp_path / "stats").read_text()).items() >= {"packets": 2000, "rows": 1000}.items()


def test_a_manifest_adds_label_and_origin(scan, tmp_path):
    manifest = tmp_path / "manifest.csv"
    manifest.write_text(f"path,category,attackers,origin\n{scan},recon,192.168.1.50,lab\n{scan},benign,,home\n")
    assert peewit("features", "--captures", manifest, "--out", tmp_path / "rows.csv").returncode == 0
    rows = rows_of((tmp_path / "rows.csv").read_text())
    assert [(row["label"], row["origin"]) for row in rows] == [("recon", "lab")] * 1000 + [("benign", "home")] * 1000


def test_json_holds_the_same_rows(scan):
    rows = rows_of(peewit("features", scan).stdout)
    objects = json_lines(peewit("features", scan, "--json").stdout)
    assert [list(row) for row in objects] == [list(row) for row in rows]
    assert [row["server_port"] for row in objects] == [int(row["server_port"]) for row in rows]


def test_a_failure_leaves_the_earlier_rows(scan, tmp_path):
    (tmp_path / "rows.csv").write_text("earlier")
    assert peewit("features", scan, tmp_path / "missing.pcap", "--out", tmp_path / "rows.csv").returncode == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_an_attacker_that_matches_nothing_is_pointed_out(scan, tmp_path):
    (tmp_path / "manifest.csv").write_text(f"path,category,attackers\n{scan},recon,10.9.9.9\n")
    result = peewit("features", "--captures", tmp_path / "manifest.csv", "--stats", tmp_path / "stats")
    assert f"{scan}: no flow matches" in result.stderr
    assert json.loads((tmp_path / "stats").read_text()).items() >= {"packets": 2000, "undecoded": 0}.items()
