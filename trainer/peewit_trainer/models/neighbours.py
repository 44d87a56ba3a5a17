"""A condensed k-NN whose export is one matrix product and a TopK.

Expanding |x - p|² into a product normally loses the low digits that decide close calls. Here rows are first rounded
to a fine integer grid, small enough that every sum is exact in a double. So the export finds the very same
neighbours, and of two at one distance both take the earlier point.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from peewit.errors import PeewitError
from peewit_trainer.data.dataset import Array, merge_duplicates, row_keys
from peewit_trainer.graph import DOUBLE, INT64, Graph, ints, tensor

HEADROOM = 16  # a row may lie this many times further out than any training row before it is clipped
BLOCK = 64  # rows scored at a time, so that the distances stay in the cache whatever the batch
POOL = 20_000  # distinct rows that condensing chooses from
ROUNDS = 24


class Neighbours:
    input_type: type = np.float64

    def __init__(self, seed: int, n_neighbors: int = 5, points: int = 1000) -> None:
        if not (isinstance(n_neighbors, int) and isinstance(points, int) and 1 <= n_neighbors <= points):
            raise PeewitError("a k-NN needs whole numbers with 1 <= n_neighbors <= points")
        self.seed, self.neighbours, self.most_points = seed, n_neighbors, points

    def fit(self, rows: Array, target: Array, weights: Array | None) -> None:
        self.classes = int(target.max()) + 1
        self.limit = float(np.floor(np.sqrt(2.0**51 / rows.shape[1])))
        self.centre = (rows.min(axis=0) + rows.max(axis=0)) / 2
        self.scale = self.limit / HEADROOM / (float(np.abs(rows - self.centre).max()) or 1.0)
        grid = self.on_grid(rows)
        self.neighbours = min(self.neighbours, len(rows))
        fits = len(rows) <= self.most_points and weights is None
        kept = np.arange(len(rows)) if fits else self._condense(grid, target, weights)
        kept = kept[_busiest_first(grid[kept], grid[:: -(-len(grid) // POOL)], self.neighbours)]
        self.points, self.votes = grid[kept], np.eye(self.classes, dtype=np.float32)[target[kept]]

    def predict_proba(self, rows: Array) -> Array:
        grid, k = self.on_grid(rows), self.neighbours
        votes = np.empty((len(rows), self.classes), np.float32)
        for start in range(0, len(rows), 256):
            distance = cdist(grid[start : start + 256], self.points, "sqeuclidean")
            furthest = np.partition(distance, k - 1, axis=1)[:, k - 1 : k]
            nearer, tied = distance < furthest, distance == furthest
            places = k - nearer.sum(axis=1, keepdims=True)
            votes[start : start + 256] = (
                nearer | (tied & (tied.cumsum(axis=1, dtype=np.int32) <= places))
            ) @ self.votes
        return votes / np.float32(k)

    def emit(self, graph: Graph, rows: str) -> str:
        k, width = self.neighbours, self.points.shape[1] + 1
        grid = graph.add("Round", graph.add("Mul", graph.add("Sub", rows, self.centre), self.scale))
        grid = graph.add("Clip", grid, -self.limit, self.limit)
        # Pad with a column of ones, which brings in each point's |p|², and with rows up to a whole block.
        count = graph.add("Shape", rows, end=1)
        spare = graph.add("Sub", ints(BLOCK), graph.add("Mod", count, ints(BLOCK)))
        padded = graph.add("Pad", grid, graph.add("Concat", ints(0, 0), spare, ints(1), axis=0), 1.0)
        blocks = graph.add("Reshape", padded, ints(-1, BLOCK, width))

        body = Graph("block_")
        closeness = body.add("MatMul", "block", np.vstack([2 * self.points.T, -(self.points**2).sum(axis=1)]))
        body.add("TopK", closeness, ints(k), outputs=2, sorted=0)
        scan = body.finish(tensor("block", DOUBLE, BLOCK, width), tensor("block_nearest", INT64, BLOCK, k))

        nearest = graph.add("Reshape", graph.add("Scan", blocks, body=scan, num_scan_inputs=1), ints(-1, k))
        # Summing over the first axis is the fast case of ReduceSum.
        votes = graph.add(
            "ReduceSum", graph.add("Gather", self.votes, graph.add("Transpose", nearest)), ints(0), keepdims=0
        )
        return graph.add("Div", graph.add("Slice", votes, ints(0), count), np.array(k, np.float32))

    def on_grid(self, rows: Array) -> Array:
        return np.clip(np.round((rows - self.centre) * self.scale), -self.limit, self.limit)

    def _condense(self, grid: Array, target: Array, weights: Array | None) -> Array:
        """Hart's rule in rounds: start from a few rows of each class, and add rows that are still misjudged."""
        rng, k = np.random.default_rng(self.seed), self.neighbours
        pool, weight = merge_duplicates(grid, target, weights)
        # Where equal rows differ in label, only the heaviest label can ever win.
        heaviest = np.argsort(-weight, kind="stable")[: np.count_nonzero(weight)]
        winners = heaviest[np.unique(row_keys(grid[pool[heaviest]]), return_index=True)[1]]
        pool, weight = pool[winners], weight[winners]
        # Between equal rows and equal classes, so that a rare class is neither lost nor taken for a common one.
        worth = weight / np.sqrt(np.bincount(target[pool], weight))[target[pool]]
        if len(pool) > POOL:
            drawn, copies = np.unique(rng.choice(len(pool), POOL, p=worth / worth.sum()), return_counts=True)
            pool, weight, worth = pool[drawn], copies * weight[drawn] / worth[drawn], copies.astype(np.float64)
        rows, labels = grid[pool], target[pool]

        def draw(among: Array, count: int) -> Array:
            chance = np.sqrt(worth[among])
            return rng.choice(among, count, replace=len(among) < count, p=chance / chance.sum())

        present = np.unique(labels)
        if self.most_points < len(present):
            raise PeewitError(f"a k-NN of {self.most_points} points cannot hold {len(present)} classes")
        each = min(max(k, self.most_points // 4 // len(present)), self.most_points // len(present))
        kept = np.concatenate([draw(np.flatnonzero(labels == label), each) for label in present])
        self.neighbours = k = min(k, len(kept))
        learnable = self._agrees_with_neighbours(rows, labels, weight)
        learnable |= weight > np.median(weight) * k / 2  # its own copies would carry the vote
        step = -(-(self.most_points - len(kept)) // ROUNDS)
        best, least_error = kept, np.inf
        while True:
            wrong = KNeighborsClassifier(k).fit(rows[kept], labels[kept]).predict(rows) != labels
            if (error := worth[wrong].sum()) < least_error:
                best, least_error = kept, error
            candidates = np.flatnonzero(wrong & learnable)
            room = min(step, self.most_points - len(kept), len(candidates))
            if not room:
                return pool[best]
            kept = np.concatenate([kept, draw(candidates, room)])

    def _agrees_with_neighbours(self, rows: Array, labels: Array, weight: Array) -> Array:
        """Wilson's rule: a row that its own neighbourhood outweighs is noise, and would spoil the points."""
        search = KNeighborsClassifier(min(max(self.neighbours, 3), len(rows))).fit(rows, labels)
        near = search.kneighbors(rows, return_distance=False)
        return (weight[near] * np.where(labels[near] == labels[:, None], 1, -1)).sum(axis=1) >= 0


def _busiest_first(points: Array, rows: Array, k: int) -> Array:
    """TopK spends its time on points that beat its best so far, so the usual winners should come first."""
    near = NearestNeighbors(n_neighbors=k).fit(points).kneighbors(rows, return_distance=False)
    return np.argsort(-np.bincount(near.ravel(), minlength=len(points)), kind="stable")
