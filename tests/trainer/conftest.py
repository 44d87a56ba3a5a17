import json

import pytest

from peewit_trainer.cli import main
from support.tables import as_rows, traffic, write_csv


@pytest.fixture
def table(tmp_path):
    return write_csv(tmp_path / "table.csv", as_rows(traffic()))


@pytest.fixture
def train(capsys):
    """Runs a command that must succeed, and gives its JSON."""

    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail, and gives its one line."""

    def run(*arguments):
        assert main(list(map(str, arguments))) == 2
        printed = capsys.readouterr()
        assert printed.out == ""
        (line,) = printed.err.splitlines()
        return line

    return run
