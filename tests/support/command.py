"""The real `peewit` command, in a process of its own."""

import json
import os
import subprocess
import sys

PEEWIT = [sys.executable, "-m", "peewit"]


def environment(**variables):
    """This one, without the settings of whoever runs the tests."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PEEWIT_")} | variables


def peewit(*arguments, **options):
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment()}
    return subprocess.run([*PEEWIT, *map(str, arguments)], **defaults | {"timeout": 120} | options)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
