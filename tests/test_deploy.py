import os
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[1]
UNIT = PROJECT / "deploy/peewit.service"


def test_systemd_accepts_the_unit_and_finds_it_confined(tool, tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/peewit/current/bin/peewit", sys.executable))
    verified = subprocess.run([tool("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0
    assert UNIT.name not in verified.stderr  # an unknown directive is only a warning
    subprocess.run([tool("systemd-analyze"), "security", "--offline=true", "--threshold=20", unit], check=True)


def test_the_scripts_pass_shellcheck(tool):
    subprocess.run(
        [tool("shellcheck"), "deploy/install.sh", "docker/entrypoint.sh", ".ci/run", "run-tests"],
        cwd=PROJECT,
        check=True,
    )


def test_the_installer_says_why_not_on_32_bit(tmp_path):
    for name, answer in (("getconf", 32), ("id", 1000), ("dirname", ".")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {answer}\n")
        (tmp_path / name).chmod(0o755)
    script = ["/bin/sh", PROJECT / "deploy/install.sh"]
    result = subprocess.run(script, env={**os.environ, "PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 2
    assert "onnxruntime has no 32-bit build" in result.stderr
