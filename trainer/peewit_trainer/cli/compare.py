"""`peewit-train compare`."""

from argparse import Namespace

import numpy as np

from peewit.destinations import write_whole
from peewit.errors import PeewitError
from peewit_trainer.cli.inputs import check_outputs, load, model_parameters, selector_options
from peewit_trainer.cli.output import columns, headline, note, show
from peewit_trainer.data.dataset import Dataset, encode, require_two_classes
from peewit_trainer.evaluate.comparison import Budget, recommend, sum_up
from peewit_trainer.evaluate.grid import Study
from peewit_trainer.evaluate.runner import Journal, run_tasks
from peewit_trainer.prepare.split import Split, folds, unmixed
from peewit_trainer.recipe import Recipe, without_twins
from peewit_trainer.report.page import render
from peewit_trainer.report.spreadsheet import as_csv


def run(args: Namespace) -> int:
    check_outputs(args, {"--report": args.report, "--csv": args.csv})
    methods = list(dict.fromkeys(args.methods or ["info-gain", "mrmr", "rfe", "forest"]))
    models = list(dict.fromkeys(args.models or ["dt", "knn", "rf"]))
    parameters = model_parameters(args, models)
    loaded = load(args)
    dataset, notes = loaded.dataset, loaded.notes
    recipe = Recipe(args.seed, args.transform, args.balance, selector_options(args))
    study = Study(dataset, _splits(args, dataset, notes), recipe, parameters)
    tasks = study.tasks(methods, args.sizes or [5, 15, 30], models)
    if len(tasks) == len(study.splits):
        notes.append(f"no selector ran: no size is below the table's {len(dataset.features)} columns (--sizes)")
    journal = Journal(args.report.with_name(f"{args.report.name}.journal"), study)
    candidates = sum_up(tasks, run_tasks(study, tasks, journal, note, args.jobs, args.scheduler))

    budget = Budget(args.max_features, args.max_bytes, args.max_microseconds)
    choice = recommend(candidates, budget)
    sources = ", ".join(dataset.sources[:3]) + (f" and {len(dataset.sources) - 3} more" if dataset.sources[3:] else "")
    title = f"{sources}: {len(dataset):,} rows, {len(dataset.features)} columns, {len(study.splits)} folds"
    write_whole(args.report, render(title, notes, candidates, budget, choice).encode(errors="replace"))
    if args.csv:
        write_whole(args.csv, as_csv(candidates).encode(errors="replace"))

    shares = ("accuracy", "macro_f1", "false_positive_rate")
    rows = [
        [one.name, *(f"{one.figures[name]:.2%}" for name in shares), f"{one.bytes:,}", f"{one.microseconds:.2f}"]
        for one in sorted(candidates, key=lambda one: -one.figures["macro_f1"])
    ]
    lines = columns([["model", "accuracy", "macro-F1", "false positives", "bytes", "µs a row"], *rows])
    lines.append(f"recommended: {choice.name}; {headline(choice.figures)}" if choice else f"no model fits in {budget}")
    result = {"results": [one.as_json() for one in candidates], "recommended": choice and choice.as_json()}
    show(args.json, result | {"report": str(args.report)}, notes, [*lines, f"wrote {args.report}"])
    return 0


def _splits(args: Namespace, dataset: Dataset, notes: list[str]) -> list[Split]:
    classes, target = encode(dataset.labels)
    require_two_classes(classes)
    every = [unmixed(dataset, split) for split in folds(target, dataset.groups, args.folds, args.seed)]
    splits = [split for split in every if np.ptp(target[split[0]]) > 0]
    if not splits:
        unit = "rows" if dataset.groups is None else "origins"
        raise PeewitError(f"there are too few {unit} to leave some out and still learn two classes")
    if len(splits) < len(every):
        notes.append(f"skipped {len(every) - len(splits)} folds whose training part has one class only")
    if args.keep_duplicates:
        return splits
    fresh = [(split[0], without_twins(dataset, split, notes)) for split in splits]
    if twins := sum(len(test) for _, test in splits) - sum(len(test) for _, test in fresh):
        notes.append(
            f"{twins:,} rows had a copy in their fold's training part, and are not counted (--keep-duplicates)"
        )
    return fresh
