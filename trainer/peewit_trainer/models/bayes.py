"""Naive Bayes as Weka has it, which is what the hybrid paper's figures need.

A number is rounded to its column's mean gap between distinct values, and its likelihood is a Gaussian's mass over
that step. Unlike a density, this stays sane where a class has one value only. Categories get Laplace counts.
"""

from collections.abc import Collection

import numpy as np
from scipy.special import ndtr, softmax

from peewit_trainer.data.dataset import Array
from peewit_trainer.graph import FLOAT, INT64, Graph, ints

LEAST_LIKELIHOOD = 1e-75
# erfc(x) = t exp(-x² + P(t)) with t = 1 / (1 + x/2), to one part in 1e7 (Numerical Recipes, section 6.2).
# onnxruntime's Erf is float32, which cannot tell one far tail from another.
ERFC = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)


class Gaussian:
    def __init__(self, column: Array, target: Array, weights: Array, totals: Array) -> None:
        distinct = np.unique(column)
        self.step = float(np.ptp(distinct) / (len(distinct) - 1)) if len(distinct) > 1 else 0.01
        rounded, totals = np.round(column / self.step), np.maximum(totals, 1e-300)
        self.mean = np.bincount(target, weights * rounded, len(totals)) / totals  # in steps, as is the deviation
        variance = np.bincount(target, weights * (rounded - self.mean[target]) ** 2, len(totals)) / totals
        self.deviation = np.maximum(np.sqrt(variance), 1 / 6)

    def log_likelihood(self, column: Array) -> Array:
        steps, index = np.unique(np.round(column / self.step), return_inverse=True)
        away = np.abs(steps[:, None] - self.mean)
        mass = ndtr((0.5 - away) / self.deviation) - ndtr((-0.5 - away) / self.deviation)
        return np.log(np.maximum(mass, LEAST_LIKELIHOOD))[index]

    def emit(self, graph: Graph, column: str) -> str:
        away = graph.add("Abs", graph.add("Sub", graph.add("Round", graph.add("Div", column, self.step)), self.mean))
        near, far = (
            graph.add("Div", graph.add("Add", away, half), self.deviation * np.sqrt(2)) for half in (-0.5, 0.5)
        )
        near_tail = _emit_tail(graph, graph.add("Abs", near))
        beyond_near = graph.add("Where", graph.add("Less", near, 0.0), graph.add("Sub", 1.0, near_tail), near_tail)
        mass = graph.add("Sub", beyond_near, _emit_tail(graph, far))
        return graph.add("Log", graph.add("Max", mass, LEAST_LIKELIHOOD))


def _emit_tail(graph: Graph, x: str) -> str:
    """erfc(x) / 2, for x >= 0."""
    t = graph.add("Div", 2.0, graph.add("Add", x, 2.0))
    polynomial = graph.constant(ERFC[0])
    for coefficient in ERFC[1:]:
        polynomial = graph.add("Add", graph.add("Mul", polynomial, t), coefficient)
    # The offset makes the value at 0 exactly one half, so that the two sides of the mean join up.
    exponent = graph.add("Sub", polynomial, graph.add("Add", graph.add("Mul", x, x), sum(ERFC) + np.log(2)))
    return graph.add("Mul", t, graph.add("Exp", graph.add("Max", exponent, -700.0)))


class Frequencies:
    def __init__(self, column: Array, target: Array, weights: Array, totals: Array) -> None:
        self.known = int(column.max()) + 1
        cells = np.maximum(column.astype(np.int64), 0) * len(totals) + target
        counts = np.bincount(cells, weights, self.known * len(totals)).reshape(self.known, -1)
        # The last line, which -1 also reaches, is for categories that training never saw.
        self.table = np.log((np.vstack([counts, np.zeros(len(totals))]) + 1) / (totals + self.known))

    def log_likelihood(self, column: Array) -> Array:
        return self.table[np.clip(column, -1, self.known).astype(np.int64)]

    def emit(self, graph: Graph, column: str) -> str:
        line = graph.add("Cast", graph.add("Clip", column, -1.0, float(self.known)), to=INT64)
        return graph.add("GatherND", self.table, line)


class NaiveBayes:
    input_type: type = np.float64

    def __init__(self, categorical: Collection[int] = (), classes: int = 0) -> None:
        self.categorical, self.classes = categorical, classes

    def fit(self, rows: Array, target: Array, weights: Array | None) -> None:
        weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
        totals = np.bincount(target, weights, self.classes)
        self.log_prior = np.log((totals + 1) / (totals.sum() + len(totals)))
        self.columns = [
            (Frequencies if index in self.categorical else Gaussian)(column.astype(np.float64), target, weights, totals)
            for index, column in enumerate(rows.T)
        ]

    def predict_proba(self, rows: Array) -> Array:
        evidence = (model.log_likelihood(column) for model, column in zip(self.columns, rows.T, strict=True))
        return softmax(sum(evidence, self.log_prior), axis=1)

    def emit(self, graph: Graph, rows: str) -> str:
        total = graph.constant(self.log_prior)
        for index, model in enumerate(self.columns):
            total = graph.add("Add", total, model.emit(graph, graph.add("Gather", rows, ints(index), axis=1)))
        return graph.add("Cast", graph.add("Softmax", total, axis=1), to=FLOAT)
