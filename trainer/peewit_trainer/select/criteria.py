"""The survey's filter methods, written over the counting core."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from peewit_trainer.data.dataset import Array
from peewit_trainer.select.base import Ranking, best_first
from peewit_trainer.select.counts import CLASS, Counts, mean
from peewit_trainer.select.search import Score, Subset

NOTHING = 1e-12  # what rounding leaves of a zero

# How good one column is on its own.
MEASURES: dict[str, Callable[[Counts, int], float]] = {
    "chi2": Counts.chi_square,
    "info-gain": lambda counts, column: counts.information(column, CLASS),
    "mutual-info": lambda counts, column: counts.information(column, CLASS),
    "su": lambda counts, column: counts.uncertainty(column, CLASS),
}


def mrmr(counts: Counts, column: int, chosen: Sequence[int], beta: float) -> float:
    return counts.information(column, CLASS) - mean(counts.information(column, other) for other in chosen)


def mifs(counts: Counts, column: int, chosen: Sequence[int], beta: float) -> float:
    return counts.information(column, CLASS) - beta * sum(counts.information(column, other) for other in chosen)


def mmifs(counts: Counts, column: int, chosen: Sequence[int], beta: float) -> float:
    """I_N of a column and n others needs 2^n tables, nearly all empty, so past two it is the mean over their pairs."""
    groups = combinations(chosen, min(len(chosen), 2)) if chosen else ()
    return counts.information(column, CLASS) - beta * mean(counts.information(column, *group) for group in groups)


def multivariate(counts: Counts, column: int, chosen: Sequence[int], beta: float) -> float:
    """What the column adds to I(chosen; class), whose expansion in I_N is cut after three variables."""
    return counts.information(column, CLASS) - sum(counts.information(column, other, CLASS) for other in chosen)


def ecofs(counts: Counts, column: int, chosen: Sequence[int], beta: float) -> float:
    return counts.uncertainty(column, CLASS) - max((counts.uncertainty(column, other) for other in chosen), default=0)


# How good one column is beside those already chosen.
CRITERIA = {"mrmr": mrmr, "mifs": mifs, "mmifs": mmifs, "multivariate-mi": multivariate, "ecofs": ecofs}


def greedy(counts: Counts, method: str, k: int, beta: float) -> Ranking:
    """Adds the column with the best criterion, again and again. ECOFS discards one whose criterion is not above 0."""
    ranking: Ranking = []
    left = list(range(counts.width))
    while left and len(ranking) < k:
        chosen = [column for column, _ in ranking]
        gains = {column: CRITERIA[method](counts, column, chosen, beta) for column in left}
        if method == "ecofs" and ranking:
            left = [column for column in left if gains[column] > NOTHING]
        if left:
            # A constant column repeats nothing, so it would beat every useful one that overlaps with the chosen.
            best = max(left, key=lambda column: (counts.entropy(column) > NOTHING, round(gains[column], 12)))
            left.remove(best)
            ranking.append((best, gains[best]))
    return ranking


def subset_score(counts: Counts, method: str, beta: float) -> Score:
    """The sum of each member's criterion: beside the earlier ones where order cannot matter, else beside all others."""
    additive = method in ("mifs", "multivariate-mi")

    def score(subset: Subset) -> float:
        members = sorted(subset)
        return sum(
            CRITERIA[method](counts, column, members[:place] + ([] if additive else members[place + 1 :]), beta)
            for place, column in enumerate(members)
        )

    return score


def cfs_merit(relevance: Array, correlation: Callable[[int, int], float]) -> Score:
    pairs = np.full((len(relevance), len(relevance)), np.nan)
    np.fill_diagonal(pairs, 1)

    def score(subset: Subset) -> float:
        members = np.array(sorted(subset))
        block = np.ix_(members, members)
        for first, second in members[np.argwhere(np.isnan(np.triu(pairs[block])))].tolist():
            pairs[first, second] = pairs[second, first] = correlation(first, second)
        return float(relevance[members].sum() / np.sqrt(pairs[block].sum()))

    return score


def fcbf(counts: Counts, threshold: float, k: int | None = None, sharp: bool = False) -> Ranking:
    """Yu and Liu: column j goes when a better-ranked i has SU(i, j) >= SU(j, class).

    In FCBF#, a column removes only its weakest such follower in each round, and removal stops at `k` columns.
    """
    ranked = best_first(np.array([counts.uncertainty(column, CLASS) for column in range(counts.width)]))
    kept = [entry for entry in ranked if entry[1] > max(threshold, NOTHING)] or ranked[:1]
    fewest = k if sharp and k else 1
    while True:
        before, place = len(kept), 0
        while place < len(kept) and len(kept) > fewest:
            for follower in kept[:place:-1]:
                if counts.uncertainty(kept[place][0], follower[0]) >= follower[1] - NOTHING:
                    kept.remove(follower)
                    if sharp:
                        break
            place += 1
        if len(kept) == before:
            return kept
