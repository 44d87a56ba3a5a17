"""Fits a model that leaves room for networks busier, and attackers slower, than any that were recorded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from peewit.detect.metadata import BENIGN
from peewit_trainer.captures.rows import (
    CONTEXT,
    FEATURES,
    Examples,
    gather_examples,
    least_count,
    read_manifests,
    shows,
    trainable,
)
from peewit_trainer.captures.rules import FEATURES as EVIDENCE_FEATURES
from peewit_trainer.captures.rules import RuleSearch, RuleTrees, Samples
from peewit_trainer.data.dataset import Dataset, encode
from peewit_trainer.models.export import export
from peewit_trainer.models.fit import Fitted, fit_model

BUSIER = 2.0  # each benign sample is copied with its context up to this many times larger
SLOWER = 1.5  # and each attack's with its context up to this many times smaller
RULES = "rules"

# For the general learners, which see rows alone.
BENIGN_WEIGHT = 20  # against one class of attack
MINING_ROUNDS, MINING_BOOST = 3, 4
THRESHOLD = 0.8
PARAMETERS: dict[str, dict[str, Any]] = {
    "dt": {"max_leaf_nodes": 48, "criterion": "entropy", "min_samples_leaf": 20},
    "knn": {"points": 1000},
}


def with_margin(examples: Examples) -> Examples:
    """Adds a rescaled copy of each sample. Else thresholds would sit right on the busiest benign row."""
    columns = [FEATURES.index(name) for name in CONTEXT]
    # A capture as it was recorded comes first. Its variations may already be busier, so they go half as far.
    recorded = examples.sample[np.unique(examples.capture, return_index=True)[1]]
    reach = np.where(np.isin(examples.sample, recorded), 1, 0.5)
    factor = np.where(examples.label == BENIGN, BUSIER, 1 / SLOWER) ** reach
    values = examples.values.copy()
    values[:, columns] = np.round(values[:, columns] * factor[:, None])
    # What has become too small to call is an example of that.
    label = np.where(shows(values), examples.label, BENIGN)
    return Examples.join([examples, replace(examples, values=values, label=label, sample=~examples.sample)])


def for_general_learners(examples: Examples) -> Dataset:
    dataset = examples.dataset()
    assert dataset.weights is not None
    weights = dataset.weights * np.where(dataset.labels == BENIGN, BENIGN_WEIGHT, 1)
    return replace(dataset, weights=weights, caution=BENIGN_WEIGHT)


def load_training_dataset(manifests: list[Path], seed: int) -> Dataset:
    """Rows for any selector and learner, from the captures that may be trained on."""
    examples = gather_examples(trainable(read_manifests(manifests)), seed, variations=1)
    return for_general_learners(with_margin(examples))


def fit_quiet(examples: Examples, features: Sequence[str], kind: str, seed: int) -> Fitted:
    """Hard negatives: the benign rows that a fit would flag weigh more in the next."""
    dataset = for_general_learners(examples).columns(features)
    assert dataset.weights is not None
    fitted = fit_model(dataset, kind, seed=seed, **PARAMETERS[kind])
    for _ in range(MINING_ROUNDS if kind == "dt" else 0):
        dataset.weights[(dataset.labels == BENIGN) & (fitted.predict(dataset.values) != BENIGN)] *= MINING_BOOST
        fitted = fit_model(dataset, kind, seed=seed, **PARAMETERS[kind])
    return fitted


def _fit_rules(examples: Examples, features: Sequence[str]) -> Fitted:
    _, first, sample = np.unique(examples.sample, return_index=True, return_inverse=True)
    _, capture = np.unique(examples.capture[first], return_inverse=True)
    share = (1 / np.bincount(capture)[capture])[sample]
    worth = share / np.maximum(np.bincount(sample, examples.label != BENIGN)[sample], 1)
    samples = Samples(examples.values[:, [FEATURES.index(name) for name in features]], sample, share, worth)
    least = list(map(least_count, features))
    telling = np.logical_or.reduce(samples.rows >= least, axis=1)  # no rule can fire on the rest
    rules = RuleSearch(list(features), least).rules(samples[telling], examples.label[telling])
    data = RuleTrees(list(features), [], rules).as_data()
    return from_rules(data, encode(examples.label)[0].tolist(), gain=round(sum(rule.gain for rule in rules), 2))


def from_rules(rules: list[dict[str, Any]], classes: list[str], **notes: Any) -> Fitted:
    """A model that reads only the features that these rules name."""
    used = list(dict.fromkeys(name for rule in rules for name, _, _ in rule["if"]))
    return Fitted(RULES, used, classes, [], RuleTrees.from_data(used, classes, rules), {"rules": rules} | notes)


def shrinking_rules(examples: Examples) -> Iterator[Fitted]:
    """Models of ever fewer features. Each drops the feature that the one before could best do without."""
    fitted = _fit_rules(examples, EVIDENCE_FEATURES)
    yield fitted
    while len(fitted.features) > 1:
        without = ([other for other in fitted.features if other != name] for name in fitted.features)
        counting = (features for features in without if set(features) & set(CONTEXT))
        fitted = max((_fit_rules(examples, features) for features in counting), key=lambda one: one.settings["gain"])
        yield fitted


def model_file(fitted: Fitted, examples: Examples, **metadata: Any) -> bytes:
    threshold = 0.5 if fitted.kind == RULES else THRESHOLD
    thresholds = {name: threshold for name in fitted.classes if name != BENIGN}
    return export(fitted, examples.dataset(), thresholds=thresholds, **metadata)
