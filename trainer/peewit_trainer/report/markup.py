"""HTML and SVG elements. Every plain string is escaped, so text from a table stays text."""

from collections.abc import Iterable, Sequence
from html import escape


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """`class_` and `stroke_width` become `class` and `stroke-width`. An attribute that is None is left off."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(f"{value:.4g}" if isinstance(value, float) else str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    inside = "".join(child if isinstance(child, Markup) else escape(child) for child in children)
    return Markup(f"<{name}{written}>{inside}</{name}>")


class Words(str):
    """A table cell that is set to the left, where figures are set to the right."""


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    def line(kind: str, cells: Sequence[str]) -> Markup:
        return tag(
            "tr",
            *(
                cell
                if isinstance(cell, Markup)
                else tag(kind, cell, class_="words" if isinstance(cell, Words) else None)
                for cell in cells
            ),
        )

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", headings)), body), class_="scrolls")
