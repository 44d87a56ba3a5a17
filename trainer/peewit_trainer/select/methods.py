"""Selectors by name, and running one on a dataset or on a whole table."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from peewit.errors import PeewitError
from peewit_trainer.data.dataset import Dataset, encode, require_two_classes
from peewit_trainer.names import COUNTING_FILTERS, METHODS
from peewit_trainer.prepare.transforms import apply_steps, fit_transforms
from peewit_trainer.select.base import Rows, Selector
from peewit_trainer.select.embedded import Importance, RecursiveElimination
from peewit_trainer.select.filters import Filter
from peewit_trainer.select.neighbour_information import NeighbourInformation
from peewit_trainer.select.wrappers import Hybrid, Sequential

if TYPE_CHECKING:
    from peewit_trainer.data.load import Loaded

STREAMING = ("pearson", *COUNTING_FILTERS)


@dataclass
class Selection:
    features: list[str]  # best first
    scores: list[float]
    seconds: float  # of CPU, for selection alone


def make_selector(
    method: str, k: int | None = None, *, seed: int = 42, categorical: Sequence[int] = (), **options: Any
) -> Selector:
    """A scikit-learn selector. `options` are its own parameters, such as `bins`, `search`, or `tree` for `rfe`."""
    selector: Selector
    if method not in METHODS:
        raise PeewitError(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    if method in STREAMING:
        selector = Filter(method, categorical=categorical)
    elif method == "mutual-info-knn":
        selector = NeighbourInformation(categorical=categorical)
    elif method == "rfe":
        selector = RecursiveElimination()
    elif method == "hybrid":
        selector = Hybrid(categorical=categorical)
    elif method.startswith("sfs-"):
        selector = Sequential(search=method.removeprefix("sfs-"))
    else:
        selector = Importance(method)
    if unknown := [name for name in options if name not in selector.accepted_options()]:
        raise PeewitError(f"the method {method} takes no {unknown[0]}")
    return selector.set_params(k=k, seed=seed, **options)


def select(
    dataset: Dataset,
    method: str,
    k: int | None = None,
    *,
    seed: int = 42,
    transforms: Sequence[str] = (),
    **options: Any,
) -> Selection:
    """Picks `k` features, honouring weights and origins. `transforms` are applied first."""
    selector = make_selector(method, k, seed=seed, categorical=dataset.categorical, **options)
    classes, target = encode(dataset.labels)
    require_two_classes(classes)
    if transforms:
        steps = fit_transforms(transforms, dataset.values, target, dataset.categorical)
        dataset = replace(dataset, values=apply_steps(steps, dataset.values))
    with threadpool_limits(1):
        started = time.process_time()
        selector.fit(dataset.values, target, dataset.weights, dataset.groups)
        return _selection(dataset, selector, time.process_time() - started)


def select_streaming(
    loaded: "Loaded", method: str, k: int | None = None, *, seed: int = 42, **options: Any
) -> Selection:
    """Runs one of the `STREAMING` filters over every row of a table, of which `loaded` holds only a sample."""
    dataset = loaded.dataset
    selector = make_selector(method, k, seed=seed, categorical=dataset.categorical, **options)
    assert isinstance(selector, Filter)
    assert loaded.extremes is not None
    classes, target = encode(dataset.labels)
    require_two_classes(classes)
    reading = 0.0

    def chunks() -> Iterator[Rows]:
        nonlocal reading
        asked = time.process_time()
        for chunk in loaded.stream():
            reading += time.process_time() - asked
            yield Rows(*chunk)
            asked = time.process_time()

    with threadpool_limits(1):
        started = time.process_time()
        try:
            selector.fit_stream(Rows(dataset.values, target), chunks(), loaded.extremes)
        except OSError as error:
            raise PeewitError(
                f"cannot keep the binned rows in the temporary folder (TMPDIR): {error.strerror}"
            ) from error
        return _selection(dataset, selector, time.process_time() - started - reading)


def _selection(dataset: Dataset, selector: Selector, seconds: float) -> Selection:
    return Selection([dataset.features[column] for column in selector.order_], selector.scores_.tolist(), seconds)


def size_notes(selection: Selection, method: str, k: int | None, width: int) -> list[str]:
    """Says why there are fewer features than were asked for."""
    if k and k > width:
        return [f"-k {k} is more than the {width} columns that there are"]
    if k and k > len(selection.features):
        return [f"{method} finds only {len(selection.features)} columns worth keeping"]
    return []
