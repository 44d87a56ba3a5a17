"""Fits one kind of model, with the transforms that it needs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from peewit.errors import PeewitError
from peewit_trainer.data.dataset import Array, Dataset, encode, require_two_classes
from peewit_trainer.graph import Graph
from peewit_trainer.models.bayes import NaiveBayes
from peewit_trainer.models.neighbours import Neighbours
from peewit_trainer.models.networks import Network
from peewit_trainer.models.trees import Boosting, Forest, Tree
from peewit_trainer.names import MODELS
from peewit_trainer.prepare.bins import Bins
from peewit_trainer.prepare.transforms import MONOTONE, Step, apply_steps, fit_one_hot, fit_transforms

TREES = {"dt": Tree, "rf": Forest, "gb": Boosting}
BY_DISTANCE = {"knn": Neighbours, "mlp": Network}
USUAL_TRANSFORMS = {"knn": ["yeo-johnson"], "mlp": ["yeo-johnson"], "nb": ["mdl"]}


class Classifier(Protocol):
    input_type: type

    def predict_proba(self, rows: Array) -> Array: ...
    def emit(self, graph: Graph, rows: str) -> str: ...


class Learner(Classifier, Protocol):
    def fit(self, rows: Array, target: Array, weights: Array | None) -> None: ...


@dataclass
class Fitted:
    kind: str
    features: list[str]
    classes: list[str]
    steps: list[Step]
    classifier: Classifier
    settings: dict[str, Any]  # what it would take to fit it again

    def inputs(self, values: Array) -> Array:
        """The rows as the classifier sees them."""
        return (apply_steps(self.steps, values) if self.steps else values).astype(
            self.classifier.input_type, copy=False
        )

    def probabilities(self, values: Array) -> Array:
        return self.classifier.predict_proba(self.inputs(values)).astype(np.float32)

    def predict(self, values: Array) -> Array:
        return np.array(self.classes)[self.probabilities(values).argmax(axis=1)]


def fit_model(
    dataset: Dataset,
    kind: str = "dt",
    *,
    seed: int = 42,
    transforms: Sequence[str] | None = None,
    bins: Bins = 12,
    **parameters: Any,
) -> Fitted:
    """Fits on every row and column of `dataset`, honouring its weights.

    `parameters` are scikit-learn's for `dt`, `rf` and `gb` (`max_depth`, `min_samples_leaf`, `ccp_alpha`...),
    `points` and `n_neighbors` for `knn`, and `network`, `epochs`, `learning_rate` and `batch` for `mlp`.
    Without `transforms`, `knn` and `mlp` get Yeo-Johnson, `nb` gets MDL bins, and trees get none.
    """
    if kind not in MODELS:
        raise PeewitError(f"unknown model {kind!r}; choose from {', '.join(MODELS)}")
    classes, target = encode(dataset.labels)
    require_two_classes(classes)
    names = list(USUAL_TRANSFORMS.get(kind, ()) if transforms is None else transforms)
    while kind in TREES and names and names[-1] in MONOTONE:
        names.pop()  # a tree splits on order alone, so these would only slow its graph
    steps = fit_transforms(names, dataset.values, target, dataset.categorical, bins)
    if kind in BY_DISTANCE:
        steps += fit_one_hot(dataset.values, dataset.categorical)
    binned = bool(names) and names[-1] in ("equal-width", "mdl")
    settings = {"seed": seed, "transforms": names, "parameters": parameters}
    try:
        classifier: Learner
        if kind == "nb":
            classifier = NaiveBayes(range(len(dataset.features)) if binned else dataset.categorical, **parameters)
        else:
            classifier = {**TREES, **BY_DISTANCE}[kind](seed, **parameters)
        fitted = Fitted(kind, dataset.features, classes.astype(str).tolist(), steps, classifier, settings)
        # One thread adds in one order, so that a seed gives the same model on any number of cores.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
            classifier.fit(fitted.inputs(dataset.values), target, dataset.weights)
    except (TypeError, ValueError) as error:
        if not parameters:
            raise
        raise PeewitError(f"cannot fit {kind} with {parameters}: {str(error).splitlines()[0]}") from error
    return fitted
