"""Results go to standard output, notes and progress to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def printable(text: str) -> str:
    """Text from a table cannot move the cursor, start another line, or fail to encode."""
    visible = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    encoding = sys.stdout.encoding or "utf-8"
    return visible.encode(encoding, "backslashreplace").decode(encoding)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show(as_json: bool, result: dict[str, Any], notes: Sequence[str], lines: Iterable[str]) -> None:
    for text in notes:
        note(f"note: {text}")
    print(json.dumps(result | {"notes": list(notes)}) if as_json else "\n".join(map(printable, lines)))


def columns(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """Aligned lines. Columns are set to the right, but for those in `left`."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = (
        (
            cell.ljust(width) if place in left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return ["  ".join(row).rstrip() for row in aligned]


def headline(figures: dict[str, Any]) -> str:
    return (
        f"accuracy {figures['accuracy']:.2%}, macro-F1 {figures['macro_f1']:.2%}, "
        f"false positives {figures['false_positive_rate']:.2%}, kappa {figures['kappa']:.3f}"
    )


def class_lines(per_class: dict[str, dict[str, float]]) -> list[str]:
    rows = [
        [name, f"{figures['rows']:,.0f}", *(f"{figures[share]:.2%}" for share in ("precision", "recall", "f1"))]
        for name, figures in per_class.items()
    ]
    return columns([["class", "rows", "precision", "recall", "F1"], *rows])
