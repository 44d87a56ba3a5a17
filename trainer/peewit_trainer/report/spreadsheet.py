"""The comparison's figures as CSV."""

import csv
import io

from peewit_trainer.evaluate.comparison import Candidate

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(candidates: list[Candidate]) -> str:
    rows = [
        candidate.as_json()
        | {"features": ", ".join(candidate.subset.features)}
        | {f"F1 of {name}": figures["f1"] for name, figures in candidate.metrics.per_class().items()}
        for candidate in candidates
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
