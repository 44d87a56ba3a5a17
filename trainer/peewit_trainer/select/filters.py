"""The filters that need only counts or sums, and so can read a table that does not fit in memory."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Self

import numpy as np

from peewit.errors import PeewitError
from peewit_trainer.data.dataset import Array
from peewit_trainer.names import COUNTING_FILTERS
from peewit_trainer.prepare.bins import Bins, by_column, digitize, fit_edges
from peewit_trainer.select import criteria
from peewit_trainer.select.base import Ranking, Rows, Selector, best_first
from peewit_trainer.select.counts import CLASS, Counts
from peewit_trainer.select.moments import Moments, category_correlation
from peewit_trainer.select.search import search

MMIFS_COLUMNS = 15  # without k; ranking every column would count every triple


@dataclass(repr=False, eq=False)
class Filter(Selector):
    """Pearson's correlation, or any of the counting filters.

    `threshold` is FCBF's least SU; for `pearson`, the |r| with a better column above which a column goes.
    `measure` is CFS's correlation, `su` or `pearson`. `categorical` lists the columns that hold category codes.
    """

    method: str = "mrmr"
    k: int | None = None
    bins: Bins = "quantile"
    search: str | None = None
    beta: float = 0.5
    threshold: float | None = None
    measure: str = "su"
    categorical: Sequence[int] = ()
    seed: int = 42

    def accepted_options(self) -> set[str]:
        takers = {
            "bins": COUNTING_FILTERS,
            "search": ("cfs", *criteria.CRITERIA),
            "beta": ("mifs", "mmifs"),
            "threshold": ("pearson", "fcbf", "fcbf-sharp"),
            "measure": ("cfs",),
        }
        return {option for option, methods in takers.items() if self.method in methods}

    def fit_stream(self, sample: Rows, chunks: Iterable[Rows], extremes: Array) -> Self:
        """Counts all `chunks`, with bins from a `sample` of them and the `extremes` of each column."""
        self.n_features_in_ = sample.values.shape[1]
        with tempfile.TemporaryFile(prefix="peewit-") as spool:
            return self._keep(self._choose(*self._gather(sample, chunks, extremes, spool)))

    def _rank(self, rows: Rows) -> Ranking:
        return self._choose(*self._gather(rows))

    def _gather(
        self,
        sample: Rows,
        chunks: Iterable[Rows] | None = None,
        extremes: Array | None = None,
        spool: IO[bytes] | None = None,
    ) -> tuple[Counts, Moments | None]:
        linear = self.method == "pearson" or (self.method == "cfs" and self.measure == "pearson")
        columns, classes = by_column(sample.values), int(sample.target.max()) + 1
        edges = fit_edges(columns, sample.target, 2 if linear else self.bins, self.categorical, extremes)
        counts = Counts([len(cuts) + 1 for cuts in edges], classes, spool)
        moments = Moments(sample.values[0], classes) if linear else None
        for rows in [sample] if chunks is None else chunks:
            counts.add(
                digitize(columns if rows is sample else by_column(rows.values), edges), rows.target, rows.weights
            )
            if moments:
                moments.add(rows.values, rows.target, rows.weights)
        return counts, moments

    def _choose(self, counts: Counts, moments: Moments | None) -> Ranking:
        method, k, columns = self.method, self._size(), range(counts.width)
        if self.search and "search" not in self.accepted_options():
            raise PeewitError(f"{method} does not score subsets, so it takes no search")
        if method in criteria.MEASURES:
            return best_first(np.array([max(criteria.MEASURES[method](counts, column), 0) for column in columns]))
        if method in ("fcbf", "fcbf-sharp"):
            return criteria.fcbf(counts, self.threshold or 0.0, k, sharp=method == "fcbf-sharp")
        if method in criteria.CRITERIA and not self.search:
            return criteria.greedy(
                counts, method, k or (MMIFS_COLUMNS if method == "mmifs" else counts.width), self.beta
            )
        if method in criteria.CRITERIA:
            score = criteria.subset_score(counts, method, self.beta)
        elif moments:
            relevance, between = moments.with_class(), moments.between_columns()
            for column in self.categorical:
                relevance[column] = category_correlation(counts.class_tables[column])
            if method == "pearson":
                return self._uncorrelated(best_first(relevance), between)
            score = criteria.cfs_merit(relevance, between.item)
        elif method == "cfs" and self.measure == "su":
            relevance = np.array([counts.uncertainty(column, CLASS) for column in columns])
            score = criteria.cfs_merit(relevance, counts.uncertainty)
        else:
            raise PeewitError(f"unknown filter {method!r} or measure {self.measure!r}")
        # A constant column costs a subset nothing, so a search for k columns would fill up with them.
        varied = [column for column in columns if moments or counts.entropy(column) > criteria.NOTHING]
        varied = varied if len(varied) >= (k or 1) else list(columns)
        found = search(
            self.search or "best-first",
            lambda subset: score(frozenset(varied[i] for i in subset)),
            len(varied),
            k,
            self.seed,
        )
        return [(varied[place], merit) for place, merit in found]

    def _uncorrelated(self, ranking: Ranking, between: Array) -> Ranking:
        if self.threshold is None:
            return ranking
        kept: Ranking = []
        for column, score in ranking:
            if not kept or (score > 0 and all(between[column, other] <= self.threshold for other, _ in kept)):
                kept.append((column, score))
        return kept
