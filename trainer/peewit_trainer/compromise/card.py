"""Writes the part of the model card that is about compromised devices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from peewit.detect.trees import shipped_tree
from peewit.incidents.alert import Alert
from peewit.labels.manifest import Capture
from peewit_trainer.captures.card import credit, table
from peewit_trainer.compromise.evaluation import LAB, Quiet, Results
from peewit_trainer.compromise.fitting import FEATURES, METHOD, MODEL
from peewit_trainer.compromise.recipes import RECIPES
from peewit_trainer.compromise.traces import CATEGORIES
from peewit_trainer.compromise.trials import INFECTED_ON_DAY, Outcome

IN_TIME = 600  # seconds
_INTRODUCTION = f"""# Model card: compromised devices

`peewit-train evaluate-compromises --card` writes this page.
[Compromised devices](../docs/compromises.md) and [Tunnels](../docs/tunnels.md) have the method, and explain the kinds
of fault that are listed here.

Every figure is from trees whose features were chosen, and which were fitted, without the origins of the captures in
that trial. Generated traffic is always trained on. It and the catalogues were written with the public captures in view,
so the figures are not blind. The lab's recordings count as one origin.

A compromise is laid over a history on day {INFECTED_ON_DAY}. It is *caught* when an incident of `medium` or above then
names the device, *named* when such an incident has its category, and *in time* when the first comes within ten minutes.
Replayed alone, with nothing learned, an incident of any severity counts."""


def _share(count: int, total: int) -> str:
    return f"{count}/{total} ({count / total:.0%})" if total else "-"


def _scores(outcomes: Sequence[Outcome]) -> list[str]:
    caught = [one for one in outcomes if one.incidents]
    named, in_time = sum(one.is_named for one in caught), sum(one.delay <= IN_TIME for one in caught)
    return [_share(len(caught), len(outcomes)), _share(named, len(caught)), _share(in_time, len(caught))]


def _by_category(groups: dict[str, list[Outcome]]) -> str:
    rows = []
    for name, outcomes in groups.items():
        rows.append([f"**{name}**", *_scores(outcomes), ""])
        for category in CATEGORIES:
            if own := [one for one in outcomes if one.compromise.category == category]:
                detectors = Counter(one.incidents[0].detector for one in own if one.incidents)
                rows.append(
                    [
                        f"`{category}`",
                        *_scores(own),
                        ", ".join(f"`{key}` {count}" for key, count in detectors.most_common()),
                    ]
                )
    return table(["Trial", "Caught", "Named", "In time", "First reported by"], rows)


def _false(replays: Sequence[Quiet]) -> list[Any]:
    severities = Counter(alert.severity for one in replays for alert in one.incidents)
    days = sum(one.device_days for one in replays)
    return [f"{days:.0f}" if days else "-", severities["low"], severities["medium"], severities["high"]]


def summary(results: Results) -> Iterator[str]:
    yield "## Over a device's history"
    yield _by_category(results.laid)
    yield "## With nothing learned"
    public = [one for one in results.alone if not one.compromise.origin.startswith(LAB)]
    yield _by_category(
        {"Public recordings": public, "Lab recordings": [one for one in results.alone if one not in public]}
    )
    yield "## False incidents, of all detectors"
    rows = ([name, len(replays), *_false(replays)] for name, replays in results.quiet.items())
    yield table(["Ordinary traffic", "Replays", "Device-days", "Low", "Medium", "High"], rows)
    yield "Days are counted from the first packet to the last, with any gaps in the recording."
    if results.computer_origins:
        yield f"The computers are chained from the captures of `--computers {' '.join(results.computer_origins)}`."
    yield "## What each part adds"
    yield (
        "All compromises but tunnels, each over one history; false incidents in the histories and the generated home. "
        "Without any learning, the figures are those with nothing learned. Without the direct check for Stratum and "
        "without names, they are those in headers alone. In every row, the rule for a service that moves or is "
        "retried goes on using River's means."
    )
    parts = ([name, *_scores(outcomes)[:2], *_false(quiet)] for name, (outcomes, quiet) in results.parts.items())
    yield table(["Taken away", "Caught", "Named", "Device-days", "False: low", "Medium", "High"], parts)


def _trees() -> Iterator[str]:
    yield "## The trees"
    rows = []
    for name, recipe in RECIPES.items():
        metadata = shipped_tree(recipe.catalogue).metadata
        chosen = ", ".join(f"`{feature}`" for feature in metadata.features)
        rows.append(
            [
                f"`{name}`",
                ", ".join(metadata.classes),
                f"{metadata.training['rows']:,}",
                len(recipe.catalogue.features),
                chosen,
            ]
        )
    yield table(["Tree", "Classes", "Rows", "Offered", "Features that RFE chose"], rows)
    yield (
        "Each comes from this command, with a `--captures` for each public manifest and for the lab's `recordings` and "
        "`compromises`."
    )
    yield (
        f"```text\npeewit-train fit --tree NAME --captures MANIFEST.csv --method {METHOD} -k {FEATURES} "
        f"--model {MODEL} --out models/trees/NAME.onnx\n```"
    )
    features = {feature.name: feature for recipe in RECIPES.values() for feature in recipe.catalogue.features}
    yield table(["Feature", "Unit", "Meaning"], ([f"`{one.name}`", one.unit, one.meaning] for one in features.values()))


def _short(name: str) -> str:
    path = PurePath(name)
    return "/".join([*path.parts[-2:-1], path.name.partition(".pcap")[0]])


def _fault(outcome: Outcome) -> tuple[str, str] | None:
    if not outcome.incidents:
        return "missed", outcome.cause
    if not outcome.is_named:
        return f"named `{outcome.incidents[0].category}`", _evidence(outcome.incidents[0])
    return ("late", f"after {outcome.delay / 60:.0f} minutes") if outcome.delay > IN_TIME else None


def _evidence(alert: Alert) -> str:
    return f"`{alert.detector}`: " + ", ".join(f"{one.feature} {one.value:.3g}" for one in alert.evidence)


def _faults(results: Results) -> Iterator[str]:
    yield "## Every miss"
    yield "The cause is the last judgement of the compromise's traffic. Of several histories, the first one's is given."
    for trial, outcomes in [*results.laid.items(), ("With nothing learned", results.alone)]:
        faults = defaultdict[tuple[str, str], list[tuple[Outcome, str]]](list)
        for outcome in outcomes:
            if fault := _fault(outcome):
                faults[_short(outcome.name), fault[0]].append((outcome, fault[1]))
        rows = ([*key, _histories([one for one, _ in found]), found[0][1]] for key, found in faults.items())
        yield f"### {trial}"
        yield table(["Compromise", "Fault", "Over", "Cause"], rows) if faults else "None."
    yield "## Every false incident"
    false = [
        [group, _short(one.name), f"{alert.severity} `{alert.category}`", alert.summary, _evidence(alert)]
        for group, replays in results.quiet.items()
        for one in replays
        for alert in one.incidents
    ]
    yield table(["Traffic", "Replay", "Incident", "Summary", "Cause"], false) if false else "None."


def _histories(outcomes: Sequence[Outcome]) -> str:
    names = [_short(one.history) for one in outcomes if one.history]
    return f"{len(names)} histories" if len(names) > 2 else ", ".join(names) or "-"


def write_card(results: Results, captures: Iterable[Capture]) -> str:
    public = [capture for capture in captures if capture.extra.get("repo")]
    return "\n\n".join([_INTRODUCTION, *summary(results), *_trees(), *_faults(results), *credit(public)]) + "\n"
