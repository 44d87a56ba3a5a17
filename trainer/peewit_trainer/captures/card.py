"""Writes the model card."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from peewit.detect.model import Model
from peewit.labels.manifest import Capture
from peewit.text import counted
from peewit_trainer.captures.scoring import Outcome, Scorecard
from peewit_trainer.captures.trials import SHORT_LEARNING_HOURS, HomeTrial

_KINDS = ("dos", "recon", "bruteforce", "web", "spoofing", "anomaly")
_CONFIDENCE_BANDS = ((0, 0.8), (0.8, 0.93), (0.93, 1.01))
_INTRODUCTION = """# Model card

`peewit-train rebuild` writes this page with the models. [docs/detection.md](../docs/detection.md) has the method, the
causes of the faults listed here, and what peewit cannot see.

Each capture is replayed alone with default settings, by a model that was not trained on its origin. An attack is
*caught* when an incident names its attacker, *named* when that incident has its category, *single* when it gives that
one incident and no other, and *in time* when the alert meets the goal for its kind. The direct checks and the
baselines run beside every model."""


def write_card(
    models: dict[str, tuple[Model, int, float]],
    cards: dict[str, dict[str, Scorecard]],
    curve: list[tuple[list[str], Scorecard]],
    home: HomeTrial | None,
) -> str:
    """`models` holds each one with its size in bytes and its nanoseconds a row."""
    pooled = {name: Scorecard([one for by_name in cards.values() for one in by_name[name].outcomes]) for name in models}
    parts = [_INTRODUCTION, *_models(models)]
    for group, by_name in [*cards.items(), ("All of these together", pooled)]:
        parts += [f"## {group}", _table(["Model", *_SCORES], ([f"`{n}`", *_scores(c)] for n, c in by_name.items()))]
    parts += _by_class(pooled)
    parts += _confidence(pooled["default"])
    parts += _curve(curve)
    parts += _home(home) if home else []
    parts += ["## Every fault of `default`", "\n".join(f"- {fault.strip()}" for fault in pooled["default"].faults())]
    parts += _credit([one.capture for one in pooled["default"].outcomes if one.capture.extra.get("repo")])
    return "\n\n".join(parts) + "\n"


def _credit(captures: list[Capture]) -> Iterator[str]:
    if not captures:
        return
    yield "## The public captures"
    yield "They are their publishers' work, and not part of peewit. Model-labelled ones were judged from their packets."
    rows = []
    for origin in sorted({capture.origin for capture in captures}):
        own = [capture.extra for capture in captures if capture.origin == origin]
        inferred = sum(one.get("label_basis", "").startswith("model-labelled") for one in own)
        rows.append([origin, ", ".join(sorted({one["repo"] for one in own})), len(own), inferred])
    yield _table(["Origin", "Repository on GitHub", "Captures", "Model-labelled"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def _share(part: int, whole: int) -> str:
    return f"{part}/{whole} ({part / whole:.0%})" if whole else "-"


_SCORES = ("Caught", "Named", "Single", "In time", "Benign with an incident", "High", "False a day")


def _scores(card: Scorecard) -> list[Any]:
    f = card.figures()
    return [
        *(_share(f["caught"], f["attacks"]), _share(f["named"], f["caught"])),
        *(_share(f["one_incident"], f["attacks"]), _share(f["in_time"], f["caught"])),
        *(_share(f["benign_with_incident"], f["benign"]), f["false_high"]),
        f"{f['false_incidents_a_day']} (in {f['benign_days']:.2f} days)",
    ]


def _models(models: dict[str, tuple[Model, int, float]]) -> Iterator[str]:
    yield "## The models"
    yield _table(
        ["Model", "Kind", "Bytes", "CPU ns a row", "Features"],
        (
            [f"`{name}`", model.metadata.kind, f"{size:,}", f"{cost:,.0f}", ", ".join(model.metadata.features)]
            for name, (model, size, cost) in models.items()
        ),
    )
    default = models["default"][0].metadata
    yield f"Trained on: {', '.join(default.sources)}. In `default`, the first rule that holds decides:"
    yield _table(
        ["Kind", "When", "Confidence"],
        (
            [
                rule["kind"],
                " and ".join(f"`{name}` {sign} {at:g}" for name, sign, at in rule["if"]),
                f"{rule['chance']:.2f}",
            ]
            for rule in default.training["rules"]
        ),
    )


def _by_class(pooled: dict[str, Scorecard]) -> Iterator[str]:
    rows = []
    for kind in _KINDS:
        figures = {name: card.where(kind).figures() for name, card in pooled.items()}
        caught = [one for one in pooled["default"].where(kind).outcomes if one.right and one.capture.use != "weak"]
        by_model = sum((one.named or one.right)[0].detector == "model" for one in caught)
        default = figures["default"]
        shares = (_share(f["caught"], f["attacks"]) for f in figures.values())
        rows.append([kind, *shares, by_model, len(caught) - by_model, default["median_seconds_to_alert"]])
    yield "## Caught, by class"
    yield "`dos` includes `ddos`, and `recon` includes `mirai`. The last three columns are for `default`."
    yield _table(
        ["Class", *(f"`{name}`" for name in pooled), "By the model", "By direct checks", "Median seconds"], rows
    )


def _confidence(card: Scorecard) -> Iterator[str]:
    alerts = [(alert.confidence, alert in one.right) for one in card.outcomes for alert in one.incidents]
    bands = ([(sure, right) for sure, right in alerts if low <= sure < high] for low, high in _CONFIDENCE_BANDS)
    yield "## What confidence means"
    yield _table(
        ["Mean confidence", "Incidents that named a real attacker"],
        (
            [f"{sum(sure for sure, _ in band) / len(band):.2f}", _share(sum(right for _, right in band), len(band))]
            for band in bands
            if band
        ),
    )


def _curve(curve: list[tuple[list[str], Scorecard]]) -> Iterator[str]:
    smaller = [features for features, _ in curve[1:]] + [[]]
    yield "## What each feature buys"
    yield "The recipe of `default` with ever fewer features, on the lab's unseen tools and seeds."
    yield _table(
        ["Features", "The next row does without", *_SCORES[:5]],
        (
            [len(features), ", ".join(name for name in features if name not in fewer), *_scores(card)[:5]]
            for (features, card), fewer in zip(curve, smaller, strict=True)
        ),
    )


def _home(home: HomeTrial) -> Iterator[str]:
    def caught(outcomes: list[Outcome], by_baseline: bool) -> str:
        hits = (any((alert.detector == "baseline") == by_baseline for alert in one.right) for one in outcomes)
        return _share(sum(hits), len(outcomes))

    yield "## What the baselines add"
    yield (
        f"The captures of {home.origin} ({home.hours:.1f} hours, {home.devices} regular devices), in order of time as "
        f"one stream, give {counted(len(home.incidents), 'incident')}. Most of that stream goes to learning. With "
        f"learning cut to {SHORT_LEARNING_HOURS} hours, the other {home.judged_hours:.1f} hours give "
        f"{len(home.anomalies)}."
    )
    if listed := dict.fromkeys(home.incidents + home.anomalies):
        yield "\n".join(f"- {summary}" for summary in listed)
    yield "Lab attacks by a device with the habits of one of those, when the model was trained without their class:"
    yield _table(
        ["Class left out", "Caught by the baseline", "Caught as another class"],
        ([kind, caught(outcomes, True), caught(outcomes, False)] for kind, outcomes in home.without_class.items()),
    )
