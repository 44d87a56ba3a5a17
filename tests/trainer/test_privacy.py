import re
import subprocess
import sys

from support.command import environment
from support.tables import as_rows, traffic, write_csv


def test_the_trainer_opens_no_connection_and_writes_only_its_output(tool, tmp_path):
    table, out, trace = write_csv(tmp_path / "table.csv", as_rows(traffic())), tmp_path / "out", tmp_path / "trace"
    out.mkdir()
    calls = "trace=connect,sendto,sendmsg,openat,mkdir,mkdirat,rename,renameat,renameat2"
    command = [sys.executable, "-m", "peewit_trainer.cli", "fit", table, "-k", "2", "--out", out / "model.onnx"]
    subprocess.run(
        [tool("strace"), "-fq", "--seccomp-bpf", "-e", calls, "-o", trace, *command],
        env=environment(PYTHONDONTWRITEBYTECODE="1", TMPDIR=str(out)),
        capture_output=True,
        check=True,
    )
    lines = trace.read_text().splitlines()
    changes = [line for line in lines if re.search(r"O_WRONLY|O_RDWR|O_CREAT|\b(mkdir|rename)\w*\(", line)]
    assert [line for line in lines if "AF_INET" in line] == []
    assert changes
    # joblib tries out a semaphore as it loads.
    assert [line for line in changes if not re.search(f"{out}|/dev/null|/dev/shm/sem\\.", line)] == []
    assert [path.name for path in out.iterdir()] == ["model.onnx"]
