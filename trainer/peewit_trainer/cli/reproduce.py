"""`peewit-train reproduce`."""

from argparse import Namespace
from dataclasses import asdict
from importlib import import_module

from peewit_trainer.cli.output import columns, note, show
from peewit_trainer.papers.protocol import Reproduction, Run


def run(args: Namespace) -> int:
    paper = import_module(f"peewit_trainer.papers.{args.paper.replace('-', '_')}")
    result: Reproduction = paper.reproduce(Run(args.data, args.label, args.seed, args.max_rows, args.full, note))
    rows = [["", "paper", "ours", "macro-F1", "false pos.", "kappa", "features"]]
    for figure in result.figures:
        measured = figure.measured
        beside = (
            [f"{100 * measured[name]:.2f}" for name in ("macro_f1", "false_positive_rate")]
            + [f"{measured['kappa']:.2f}"]
            if measured
            else [""] * 3
        )
        features = ", ".join(figure.features) if len(figure.features) <= 5 else str(len(figure.features))
        rows.append(
            [
                figure.what,
                "" if figure.paper is None else f"{figure.paper:g}",
                f"{round(figure.ours, 2):g}",
                *beside,
                features,
            ]
        )
    lines = [paper.TITLE, "", *columns(rows, left=[0, 6]), "", *result.remarks]
    show(args.json, {"paper": args.paper, "title": paper.TITLE} | asdict(result), [], lines)
    return 0
