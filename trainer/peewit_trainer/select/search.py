"""Searches over subsets of columns. Each works with any function that scores a subset."""

import heapq
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from peewit.errors import PeewitError
from peewit_trainer.names import SEARCHES
from peewit_trainer.select.base import Ranking

Subset = frozenset[int]
Score = Callable[[Subset], float]
PATIENCE = 5  # expansions without a better subset, after which best-first gives up
POPULATION, GENERATIONS, CROSSOVER = 30, 30, 0.6


def search(name: str, score: Score, width: int, k: int | None = None, seed: int = 42) -> Ranking:
    """The best subset found, of exactly `k` columns if that is given.

    Its columns come in the order in which a forward search would add them, each with the score of the subset so far.
    """
    if name not in SEARCHES:
        raise PeewitError(f"unknown search {name!r}; choose from {', '.join(SEARCHES)}")
    space = Space(score, width)
    if name == "forward":
        best = space.resize(Subset(), k) if k else space.climb(Subset(), space.larger)
    elif name == "backward":
        best = space.resize(space.everything, k) if k else space.climb(space.everything, space.smaller)
    elif name == "both":
        best = space.climb(space.resize(Subset(), k), space.swapped) if k else space.climb(Subset(), space.nearby)
    elif name == "best-first":
        best = space.best_first(k)
    else:
        best = space.evolve(k, np.random.default_rng(seed))
    ranking, taken = [], Subset()
    while taken != best:
        column = max(sorted(best - taken), key=lambda column: space.merit(taken | {column}))
        taken |= {column}
        ranking.append((column, space.score(taken)))
    return ranking


class Space:
    def __init__(self, score: Score, width: int) -> None:
        self.score, self.width = cache(score), width
        self.everything = Subset(range(width))

    def merit(self, subset: Subset) -> tuple[float, int]:
        """Of two subsets that score alike, the smaller is better."""
        return (round(self.score(subset), 12) if subset else -np.inf), -len(subset)

    def larger(self, subset: Subset) -> list[Subset]:
        return [subset | {column} for column in range(self.width) if column not in subset]

    def smaller(self, subset: Subset) -> list[Subset]:
        return [subset - {column} for column in sorted(subset, reverse=True)]

    def nearby(self, subset: Subset) -> list[Subset]:
        return self.larger(subset) + self.smaller(subset)

    def swapped(self, subset: Subset) -> list[Subset]:
        return [other for less in self.smaller(subset) for other in self.larger(less)]

    def climb(self, subset: Subset, moves: Callable[[Subset], list[Subset]]) -> Subset:
        while (best := max([subset, *moves(subset)], key=self.merit)) != subset:
            subset = best
        return subset

    def resize(self, subset: Subset, k: int) -> Subset:
        while len(subset) != k:
            subset = max((self.larger if len(subset) < k else self.smaller)(subset), key=self.merit)
        return subset

    def best_first(self, k: int | None) -> Subset:
        best = self.resize(Subset(), k) if k else Subset()
        waiting, seen, stale = [(0.0, 0, best)], {best}, 0
        while waiting and stale < PATIENCE:
            stale += 1
            for subset in (self.swapped if k else self.nearby)(heapq.heappop(waiting)[2]):
                if subset not in seen:
                    seen.add(subset)
                    heapq.heappush(waiting, (-self.merit(subset)[0], len(seen), subset))
                    if self.merit(subset) > self.merit(best):
                        best, stale = subset, 0
        return best

    def evolve(self, k: int | None, rng: np.random.Generator) -> Subset:
        """Tournaments, uniform crossover and one mutation a child on average. The best always survives."""

        def from_genes(genes: np.ndarray) -> Subset:
            size = k or max(1, int(genes.sum()))
            return Subset(np.argsort(-(genes + rng.random(self.width) / 2))[:size].tolist())

        def children(population: list[Subset]) -> Iterator[Subset]:
            yield max(population, key=self.merit)
            for _ in range(POPULATION - 1):
                rivals = rng.integers(POPULATION, size=(2, 2))
                parents = [max((population[index] for index in pair), key=self.merit) for pair in rivals]
                mother, father = (np.isin(np.arange(self.width), list(parent)) for parent in parents)
                crossed = rng.random(self.width) < (0.5 if rng.random() < CROSSOVER else 0)
                yield from_genes(np.where(crossed, father, mother) ^ (rng.random(self.width) < 1 / self.width))

        population = [from_genes(rng.random(self.width) < rng.random()) for _ in range(POPULATION)]
        for _ in range(GENERATIONS):
            population = list(children(population))
        return max(population, key=self.merit)
