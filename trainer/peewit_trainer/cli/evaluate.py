"""`peewit-train evaluate`."""

from argparse import Namespace

from peewit.detect.model import load_model
from peewit_trainer.cli.inputs import load
from peewit_trainer.cli.output import class_lines, headline, show
from peewit_trainer.models.export import with_metadata, write_model
from peewit_trainer.models.saved import SavedModel, read_model


def run(args: Namespace) -> int:
    model = read_model(args.model)
    training = model.metadata.training
    if args.captures:
        load_model(args.model)  # the agent says best why it cannot run a model
        loaded = load(args)
        dataset = loaded.dataset
    else:
        args.label = args.label or training.get("label")
        args.classes = args.classes or training.get("classes")
        loaded = load(args, only=[column for column, _ in model.origins], keep_leaks=True)
        dataset = model.from_table(loaded.dataset)
    metrics = model.judge(dataset)
    notes = loaded.notes
    if unknown := [name for name in metrics.classes if name not in model.metadata.classes]:
        notes.append(f"the model has no class {', '.join(map(repr, unknown))}, so those rows count as misjudged")
    if shared := [source for source in dataset.sources if source in model.metadata.sources]:
        notes.append(f"the model was trained on {', '.join(shared)}, so these figures flatter it")
    result = {"rows": len(dataset)} | metrics.as_json()
    lines = [f"on {len(dataset):,} rows: {headline(result)}", *class_lines(metrics.per_class())]
    if args.captures:
        from peewit_trainer.captures.scoring import evaluate_captures

        scorecard = evaluate_captures(args.model, args.captures)
        result["incidents"] = scorecard.as_json()
        lines += ["", *scorecard.as_text().splitlines()]
        if not model.metadata.validated:
            _mark_validated(model, metrics.summary())
            notes.append(f"marked {model.path} as validated, with these figures")
    show(args.json, result, notes, lines)
    return 0


def _mark_validated(model: SavedModel, figures: dict[str, float]) -> None:
    quality = model.metadata.quality | {f"captures_{name}": value for name, value in figures.items()}
    write_model(
        model.path,
        with_metadata(model.content, model.metadata.model_copy(update={"validated": True, "quality": quality})),
    )
