"""List the latest incidents of the sensor on this machine, or explain one."""

import argparse
import json
import shutil
import textwrap
from typing import TYPE_CHECKING

from peewit.cli import options
from peewit.text import inert

if TYPE_CHECKING:
    from pathlib import Path

    from peewit.incidents.alert import Alert

_LABEL = 10  # columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("incident", nargs="?", metavar="ID", help="explain this one")
    parser.add_argument("--open", action="store_true", help="only those that are still going on")
    options.add_subset(parser, broker=False)


def run(arguments: argparse.Namespace) -> int:
    config = options.read_config(arguments)

    from peewit.cli.lookup import find_incident, find_state
    from peewit.outputs.history import read_history
    from peewit.outputs.terminal import for_people

    folder = find_state(config)
    alerts = [find_incident(folder, arguments.incident)] if arguments.incident else read_history(folder)
    alerts = [alert for alert in alerts if alert.state != "closed" or not arguments.open]
    if config.json_output:
        for alert in alerts:
            print(json.dumps(alert.model_dump(mode="json")))
    elif not alerts:
        print(f"No {'open ' * arguments.open}incidents in {inert(str(folder))}.")
    elif arguments.incident:
        _explain(alerts[0], config.evidence or folder / "evidence")
    else:
        for_people().emit([_as_a_whole(alert) for alert in alerts])
    return 0


def _as_a_whole(alert: "Alert") -> "Alert":
    return alert.model_copy(update={"state": "closed" if alert.state == "closed" else "open", "time": alert.first_seen})


def _explain(alert: "Alert", evidence_folder: "Path") -> None:
    from peewit.incidents.explaining import ADVICE, in_figures, in_full, meaning
    from peewit.outputs.evidence import evidence_file

    going_on = "over" if alert.state == "closed" else "still open"
    file = evidence_file(evidence_folder, alert.id)
    times = alert.first_seen, alert.last_seen
    rows = [
        ("Incident", f"{alert.id} on {alert.sensor}: {alert.category}, {alert.severity}, {going_on}"),
        ("What", alert.summary),
        ("When", " to ".join(f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}" for moment in times)),
        ("Source", in_full(alert.source)),
        ("Target", in_full(alert.target)),
        ("Why", f"The {alert.detector} detector is {alert.confidence:.0%} sure."),
        *(("", f"{in_figures(item)}. {meaning(item)}") for item in alert.evidence),
        *([("Packets", str(file))] if file.exists() else []),
        ("Advice", ADVICE[alert.category]),
        ("Normal?", f"peewit allow {alert.id}"),
    ]
    width = max(min(shutil.get_terminal_size().columns, 100), 40)
    for label, text in rows:
        lines = textwrap.wrap(inert(text), width - _LABEL, break_long_words=False, break_on_hyphens=False)
        print(label.ljust(_LABEL) + ("\n" + " " * _LABEL).join(lines))
