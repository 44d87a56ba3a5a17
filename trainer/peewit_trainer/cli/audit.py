"""`peewit-train audit`."""

from argparse import Namespace
from dataclasses import asdict

from peewit_trainer.cli.inputs import load
from peewit_trainer.cli.output import columns, show
from peewit_trainer.evaluate.audit import audit


def run(args: Namespace) -> int:
    loaded = load(args, keep_leaks=True)
    found = audit(loaded.dataset, loaded.leaks, args.seed)
    lines = columns([[leak.column, leak.kind, leak.reason] for leak in found.leaks], left=[0, 1, 2])
    lines = lines or ["no column leaks the label"]
    if found.left_out_rows:
        copies, rows = found.duplicates_across_split, found.left_out_rows
        lines.append(
            f"{copies:,} of the {rows:,} rows of a 30% test part ({copies / rows:.1%}) have a duplicate in training"
        )
    show(args.json, {"rows": len(loaded.dataset)} | asdict(found), loaded.notes, lines)
    return 0
