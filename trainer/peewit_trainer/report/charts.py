"""Line, scatter and stacked-bar charts as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from peewit_trainer.report.markup import Markup, tag

# Okabe and Ito's colours, which readers with any kind of colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31")
DASHES = (None, "6 3", "2 3")
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 400, 270, 52, 380, 12, 226


@dataclass
class Point:
    x: float
    y: float
    tip: str = ""
    marked: bool = False


@dataclass
class Axis:
    title: str
    ticks: Sequence[float]
    label: Callable[[float], str] = "{:g}".format
    logarithmic: bool = False

    def place(self, value: float, start: float, end: float) -> float:
        scale = math.log if self.logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return start + (end - start) * ((scale(max(value, self.ticks[0])) - low) / (high - low) if high > low else 0.5)


def share_axis(title: str, values: Sequence[float]) -> Axis:
    low, high = min(values), max(values)
    step = next(step for step in (0.005, 0.01, 0.02, 0.05, 0.1, 0.2) if (high - low) / step <= 5)
    last = math.ceil(high / step - 1e-9)
    first = min(math.floor(low / step), last - 1)
    return Axis(f"{title}, %", [number * step for number in range(first, last + 1)], lambda value: f"{100 * value:.3g}")


def decades(title: str, values: Sequence[float], label: Callable[[float], str] = "{:g}".format) -> Axis:
    powers = range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)
    return Axis(title, [10.0**power for power in powers], label, logarithmic=True)


def legend(names: Sequence[str]) -> Markup:
    def key(index: int) -> Markup:
        return tag("svg", tag("path", d="M0 5H24", stroke_width=4, **_stroke(index)), width=24, height=10)

    return tag("p", *(tag("span", key(index), name) for index, name in enumerate(names)), class_="legend")


def plot(title: str, series: Sequence[Sequence[Point]], across: Axis, up: Axis, lines: bool = True) -> Markup:
    parts = []
    for tick in up.ticks:
        y = up.place(tick, BOTTOM, TOP)
        parts.append(tag("line", x1=LEFT, x2=RIGHT, y1=y, y2=y, class_="grid"))
        parts.append(tag("text", up.label(tick), x=LEFT - 8, y=y + 4, text_anchor="end"))
    for tick in across.ticks:
        x = across.place(tick, LEFT, RIGHT)
        parts.append(tag("line", x1=x, x2=x, y1=TOP, y2=BOTTOM, class_="grid"))
        parts.append(tag("text", across.label(tick), x=x, y=BOTTOM + 18, text_anchor="middle"))
    parts.append(tag("text", across.title, x=(LEFT + RIGHT) / 2, y=HEIGHT - 6, text_anchor="middle"))
    parts.append(
        tag("text", up.title, transform=f"translate(13 {(TOP + BOTTOM) / 2}) rotate(-90)", text_anchor="middle")
    )
    for index, points in enumerate(series):
        places = [(across.place(point.x, LEFT, RIGHT), up.place(point.y, BOTTOM, TOP)) for point in points]
        if lines:
            path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
            parts.append(tag("polyline", points=path, fill="none", stroke_width=2, **_stroke(index)))
        for point, (x, y) in zip(points, places, strict=True):
            if point.marked:
                parts.append(tag("circle", cx=x, cy=y, r=9, class_="marked"))
            if point.tip:
                parts.append(tag("circle", tag("title", point.tip), cx=x, cy=y, r=4, fill=_colour(index)))
    return _figure(title, parts, HEIGHT)


def stacked_bars(title: str, bars: dict[str, list[float]], full: float) -> Markup:
    """One bar a name, made of one part a value, with its total."""
    parts, start, length = [], 112.0, WIDTH - 156
    for row, (name, values) in enumerate(bars.items()):
        x, y = start, 6 + 26 * row
        parts.append(tag("text", name, x=start - 8, y=y + 14, text_anchor="end"))
        for index, value in enumerate(values):
            width = length * value / full
            parts.append(
                tag("rect", tag("title", f"{value:.2f}"), x=x, y=y, width=width, height=19, fill=_colour(index))
            )
            x += width
        parts.append(tag("text", f"{sum(values):.1f}", x=x + 5, y=y + 14))
    return _figure(title, parts, 10 + 26 * len(bars))


def _figure(title: str, parts: list[Markup], height: int) -> Markup:
    drawing = tag("svg", *parts, viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), drawing)


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _stroke(index: int) -> dict[str, str | None]:
    return {"stroke": _colour(index), "stroke_dasharray": DASHES[index // len(COLOURS) % len(DASHES)]}
