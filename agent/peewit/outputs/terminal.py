"""Alerts on standard output, for people. A pipe or a journal gets the same text without colour."""

import sys
from collections.abc import Sequence
from datetime import UTC

from peewit.incidents.alert import Alert, Evidence
from peewit.outputs.base import Output
from peewit.text import inert

SEVERITY_STYLES = {"low": "cyan", "medium": "yellow", "high": "bold red"}


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _evidence(item: Evidence) -> str:
    usual = "" if item.usual is None else f" (usually {_figure(item.usual)})"
    return f"{item.feature} {_figure(item.value)}{usual}"


def describe(alert: Alert) -> list[str]:
    """A heading, the summary and, when the incident opens, the evidence."""
    moment = alert.time.astimezone(UTC)
    lines = [
        f"{moment:%Y-%m-%d %H:%M:%S}Z  {alert.state:<6}  {alert.severity:<6}  {alert.category:<10}  {alert.id}",
        alert.summary,
    ]
    if alert.state == "open":
        figures = ", ".join(map(_evidence, alert.evidence))
        lines.append(f"{alert.detector}, {alert.confidence:.0%} sure" + (f": {figures}" if figures else ""))
    return [inert(line) for line in lines]


class PlainText(Output):
    """One line an alert, so that grep and the journal keep it whole."""

    name = "standard output"

    def emit(self, alerts: Sequence[Alert]) -> None:
        for heading, summary, *evidence in map(describe, alerts):
            sys.stdout.write(f"{heading}  {summary}" + "".join(f"  [{line}]" for line in evidence) + "\n")
        sys.stdout.flush()


class Terminal(Output):
    name = "standard output"

    def emit(self, alerts: Sequence[Alert]) -> None:
        from rich import get_console
        from rich.padding import Padding
        from rich.text import Text

        console = get_console()  # the progress bar's too, so that alerts appear above it
        for alert in alerts:
            is_open = alert.state == "open"
            heading, *body = describe(alert)
            console.print(Text(heading, SEVERITY_STYLES[alert.severity] if is_open else "dim"))
            for line, style in zip(body, ("bold" if is_open else "dim", "dim"), strict=False):
                console.print(Padding(Text(line, style), (0, 0, 0, 2), expand=False))
