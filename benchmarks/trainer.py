"""The trainer's selectors and k-NN export beside their usual Python peers, in one run.

    python benchmarks/trainer.py TABLE... [--rows N] [--only filters,rfe]

Needs the `benchmark` extra. Times are CPU seconds on one thread.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency, entropy
from skfeature.function.information_theoretical_based import CIFE, FCBF, MIFS, MRMR
from skfeature.function.statistical_based import CFS
from skl2onnx import to_onnx
from sklearn.feature_selection import RFE, mutual_info_classif
from sklearn.metrics import mutual_info_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from peewit.detect.runtime import open_session
from peewit_trainer.data.dataset import Dataset, encode
from peewit_trainer.data.load import load_table
from peewit_trainer.models.export import export, score
from peewit_trainer.models.fit import fit_model
from peewit_trainer.papers.protocol import cross_validate, parts
from peewit_trainer.prepare.bins import by_column, digitize, fit_edges
from peewit_trainer.prepare.split import stratified_sample
from peewit_trainer.select.criteria import MEASURES
from peewit_trainer.select.methods import Selection, select

BINS, PICKED = 12, 10
SKFEATURE_ROWS, CFS_ROWS = 10_000, 1_000  # its loops are pure Python, so both sides get a sample


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    best = float("inf")
    for _ in range(repeats):
        started = time.process_time()
        result = work()
        best = min(best, time.process_time() - started)
    return best, result


def selected(*arguments: Any, **options: Any) -> tuple[float, Selection]:
    """The best of three, by the `seconds` that `peewit-train select --json` gives."""
    best = min((select(*arguments, **options) for _ in range(3)), key=lambda selection: selection.seconds)
    return best.seconds, best


def report(what: str, rows: int, ours: float, peer: str, theirs: float, remark: str = "") -> None:
    print(f"| {what} | {rows:,} | {ours:.4f} | {peer} | {theirs:.3f} | {theirs / ours:.0f}x | {remark} |", flush=True)


def on_bins(dataset: Dataset, rows: int) -> tuple[Dataset, np.ndarray, np.ndarray]:
    """Ours is timed from the raw values, binning included. The peer is handed the same bins ready made."""
    part = dataset.rows(stratified_sample(dataset.labels, rows, at_least=1)) if rows < len(dataset) else dataset
    columns, target = by_column(part.values), encode(part.labels)[1]
    return part, digitize(columns, fit_edges(columns, target, BINS, part.categorical)).T.astype(np.int64), target


def chi_square(bins: np.ndarray, target: np.ndarray) -> list[float]:
    return [chi2_contingency(pd.crosstab(column, target), correction=False).statistic for column in bins.T]


def uncertainty(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * mutual_info_score(first, second) / (entropy(np.bincount(first)) + entropy(np.bincount(second)))


def filters(dataset: Dataset) -> None:
    part, bins, target = on_bins(dataset, len(dataset))
    peers = {
        "info-gain": ("scikit-learn", lambda: mutual_info_classif(bins, target, discrete_features=True) / np.log(2)),
        "chi2": ("pandas + SciPy", lambda: chi_square(bins, target)),
        "su": ("scikit-learn + SciPy", lambda: [uncertainty(column, target) for column in bins.T]),
    }
    peers["mutual-info"] = peers["info-gain"]
    for method in MEASURES:
        name, peer = peers[method]
        theirs, scores = timed(peer, 3)
        ours, found = selected(part, method, bins=BINS)
        same = np.allclose(found.scores, np.sort(scores)[::-1], atol=1e-9)
        report(method, len(part), ours, name, theirs, "same scores" if same else "SCORES DIFFER")

    some = {"n_selected_features": PICKED}
    # skfeature has no MMIFS, FCBF# or ECOFS, so each stands beside its closest relative there.
    for methods, rows, name, peer in (
        (["mrmr"], SKFEATURE_ROWS, "MRMR", partial(MRMR.mrmr, **some)),
        (["mifs", "mmifs"], SKFEATURE_ROWS, "MIFS", partial(MIFS.mifs, beta=0.5, **some)),
        (["multivariate-mi"], SKFEATURE_ROWS, "CIFE", partial(CIFE.cife, **some)),
        (["fcbf", "fcbf-sharp", "ecofs"], SKFEATURE_ROWS, "FCBF", FCBF.fcbf),
        (["cfs"], CFS_ROWS, "CFS", CFS.cfs),
    ):
        part, bins, target = on_bins(dataset, rows)
        theirs, _ = timed(partial(peer, bins, target))
        for method in methods:
            k = None if name in ("FCBF", "CFS") else PICKED
            ours, _ = selected(part, method, k, bins=BINS)
            report(method, len(part), ours, f"skfeature {name}", theirs)


def beside(dataset: Dataset, method: str, k: int, peer: Callable[[Dataset], np.ndarray]) -> None:
    """Both choose on one part. A tree on each choice is then cross-validated on the other."""
    train, test = parts(dataset, 42)
    theirs, columns = timed(partial(peer, train))
    ours, found = timed(partial(select, train, method, k))
    subsets = found.features, [dataset.features[column] for column in columns]
    judged = [cross_validate(test.columns(sorted(names)), "dt", 42).summary() for names in subsets]
    remark = "; ".join(
        f"{name} {judged[0][name]:.2%} against {judged[1][name]:.2%}" for name in ("accuracy", "macro_f1")
    )
    report(f"{method}, {k} features", len(train), ours, "scikit-learn", theirs, remark)


def neighbour_information(dataset: Dataset) -> None:
    def peer(train: Dataset) -> np.ndarray:
        discrete = np.isin(np.arange(len(train.features)), train.categorical)
        scores = mutual_info_classif(train.values, encode(train.labels)[1], discrete_features=discrete, random_state=42)
        return np.argsort(-scores)[:PICKED]

    beside(dataset, "mutual-info-knn", PICKED, peer)


def rfe(dataset: Dataset) -> None:
    def peer(train: Dataset) -> np.ndarray:
        eliminate = RFE(DecisionTreeClassifier(random_state=42), n_features_to_select=5)
        return eliminate.fit(train.values, encode(train.labels)[1]).get_support(indices=True)

    beside(dataset, "rfe", 5, peer)


def knn(dataset: Dataset) -> None:
    """Ours is timed with its transform. skl2onnx's graph is handed the same points and rows, already transformed."""
    numbers = dataset.columns([name for name in dataset.features if name not in dataset.categories])
    train, test = parts(numbers.columns(select(numbers, "rfe", 5).features), 42)
    values = np.resize(test.values, (8192, 5))
    for points in (500, 1000, 5000):
        fitted = fit_model(train, "knn", points=points)
        model: Any = fitted.classifier
        peer = KNeighborsClassifier(5).fit(model.points.astype(np.float32), model.votes.argmax(axis=1))
        rows = model.on_grid(fitted.inputs(values)).astype(np.float32)
        graph = to_onnx(peer, rows[:1], options={"zipmap": False}, target_opset=17)
        batches = [{"X": batch} for batch in np.split(rows, 2)]
        theirs, _ = timed(partial(run_all, open_session(graph.SerializeToString()), batches), 2)
        ours, _ = timed(partial(score, open_session(export(fitted, train)), values), 3)
        report(f"k-NN of {len(model.points):,} points", len(rows), ours, "skl2onnx", theirs)


def run_all(session: Any, batches: list[dict[str, np.ndarray]]) -> None:
    for batch in batches:
        session.run(None, batch)


def main() -> None:
    groups = {"filters": filters, "mutual-info-knn": neighbour_information, "rfe": rfe, "knn": knn}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, default=500_000, help="sample larger tables")
    parser.add_argument("--only", default=",".join(groups), help="of %(default)s")
    args = parser.parse_args()
    for path in args.tables:
        dataset = load_table([path], max_rows=args.rows).dataset
        print(f"\n{path.name}: {len(dataset):,} rows of {len(dataset.features)} columns\n")
        print("| What | Rows | Ours, s | Peer | Peer, s | Ratio | Result |\n|---|--:|--:|---|--:|--:|---|")
        with threadpool_limits(1):
            for name in args.only.split(","):
                groups[name](dataset)


if __name__ == "__main__":
    main()
