"""Time and peak memory of `peewit-train select --method mrmr` on ever longer tables.

    python benchmarks/trainer_scale.py [--rows 2500000 5000000 10000000] [--columns 46]

A table is one generated CSV file of 250,000 rows, named as often as it takes. Unix only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

PART_ROWS = 250_000
CLASSES = np.array(["benign", "ddos", "dos", "mirai", "recon", "spoofing", "web", "bruteforce"])


def write_part(path: Path, width: int) -> None:
    """Heavy-tailed counts and rates, of which the first five depend on the class."""
    rng = np.random.default_rng(0)
    target = rng.integers(len(CLASSES), size=PART_ROWS)
    shifts = [2.0 * ((target >> index % 3) & 1) if index < 5 else 0.0 for index in range(width)]
    columns = {
        f"x{index}": rng.lognormal(1 + shift, 1, PART_ROWS).round(index % 3) for index, shift in enumerate(shifts)
    }
    pl.DataFrame(columns | {"label": CLASSES[target]}).write_csv(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_500_000, 5_000_000, 10_000_000])
    parser.add_argument("--columns", type=int, default=46)
    args = parser.parse_args()
    print("| Rows | CPU, s | Of that, selection | CPU a million rows, s | Peak memory, MB |\n|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        part = Path(folder, "part.csv")
        write_part(part, args.columns)
        for rows in args.rows:
            command = ["select", *[str(part)] * (rows // PART_ROWS), "--method", "mrmr", "-k", "10", "--json"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen([sys.executable, "-m", "peewit_trainer.cli", *command], **pipes) as process:
                result = json.load(process.stdout)
                usage = os.wait4(process.pid, 0)[2]
            cpu, counted = usage.ru_utime + usage.ru_stime, result["rows"]
            megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            print(
                f"| {counted:,} | {cpu:.1f} | {result['seconds']:.1f} | {cpu / counted * 1e6:.2f} | {megabytes:.0f} |"
            )


if __name__ == "__main__":
    main()
