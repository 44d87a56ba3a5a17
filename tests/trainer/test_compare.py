import csv
from html.parser import HTMLParser

import pytest

from peewit_trainer.cli import main
from peewit_trainer.evaluate import runner
from support.tables import as_rows, traffic, write_csv

GRID = ("--methods", "su,rfe", "--sizes", "1,2", "--models", "dt,nb", "--folds", 2)


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


def quality(result):
    return [(row["method"], row["k"], row["model"], row["macro_f1"], row["bytes"]) for row in result["results"]]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data + "\n"


def test_it_recommends_the_smallest_good_model_in_the_budget(train, table, report):
    result = train("compare", table, *GRID, "--report", report)
    assert len(result["results"]) == (2 * 2 + 1) * 2
    assert (result["recommended"]["k"], result["recommended"]["method"]) == (2, "rfe")
    assert train("compare", table, *GRID, "--report", report, "--max-features", 1)["recommended"]["k"] == 1
    assert train("compare", table, *GRID, "--report", report, "--max-bytes", 10)["recommended"] is None


def test_the_report_is_whole_and_hostile_names_stay_text(train, report, tmp_path):
    script = "<script>alert(1)</script>"
    swaps = {"dos": script, "recon": "=1+1", "rate": '=cmd|"><img src=x>', "echo": "@echo"}
    path = write_csv(tmp_path / "t.csv", [[swaps.get(cell, cell) for cell in row] for row in as_rows(traffic())])
    train("compare", path, *GRID, "--report", report, "--csv", tmp_path / "out.csv")
    page = Page(report)
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href"}
    for phrase in (script, "=1+1", swaps["rate"], "Cumulative accuracy", "Stability", "Confusion", "Kappa", "ROC"):
        assert phrase in page.text
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "F1 of =1+1" in cells
    assert any(cell.startswith(("'=", "'@")) for cell in cells)
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_it_resumes_after_an_interruption_but_not_on_other_data(train, table, report, tmp_path, monkeypatch, capsys):
    expected = quality(train("compare", table, *GRID, "--report", tmp_path / "whole.html"))
    ran, run_task = [], runner.run_task

    def interrupted(study, task):
        ran.append(task.key)
        if len(ran) == 4:
            raise KeyboardInterrupt
        return run_task(study, task)

    monkeypatch.setattr(runner, "run_task", interrupted)
    assert main(["compare", str(table), *map(str, GRID), "--report", str(report)]) == 130
    assert "[3/10]" in capsys.readouterr().err
    with (tmp_path / "report.html.journal").open("a") as journal:
        journal.write('\n{"task": "cut of')
    assert quality(train("compare", table, *GRID, "--report", report)) == expected
    assert len(ran) == 4 + 7
    train("compare", write_csv(table, as_rows(traffic(seed=5))), *GRID, "--report", report)
    assert len(ran) == 4 + 7 + 10


def test_a_newer_journal_is_refused_and_left_alone(refusal, table, report, tmp_path):
    journal = tmp_path / "report.html.journal"
    journal.write_text('{"peewit_comparison": 2}')
    assert "format version 2" in refusal("compare", table, "--report", report)
    assert journal.read_text() == '{"peewit_comparison": 2}'


def test_two_jobs_give_the_same_figures(train, table, report, tmp_path):
    alone = train("compare", table, *GRID, "--report", report)
    assert quality(train("compare", table, *GRID, "--report", tmp_path / "b.html", "--jobs", 2)) == quality(alone)


def test_a_dask_cluster_gives_the_same_figures(train, table, report, tmp_path):
    distributed = pytest.importorskip("distributed")
    alone = train("compare", table, *GRID, "--report", report)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        shared = train(
            "compare", table, *GRID, "--report", tmp_path / "b.html", "--scheduler", cluster.scheduler_address
        )
        assert cluster.scheduler.n_tasks >= 10
    assert quality(shared) == quality(alone)
