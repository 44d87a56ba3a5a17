"""Decision trees, forests and gradient boosting, each exported around one TreeEnsembleRegressor node."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from peewit_trainer.data.dataset import Array
from peewit_trainer.graph import INT64, ML, Graph

VOTE_STEPS = 2**15  # leaf shares are multiples of 1/this, so that float32 adds up to 512 of them exactly


@dataclass
class Nodes:
    """One tree as parallel arrays. A row goes left when its feature is at most the threshold."""

    is_leaf: Array
    feature: Array
    threshold: Array
    left: Array
    right: Array
    value: Array  # [nodes, targets]


class _Wrapped:
    input_type: type = np.float32
    estimator: Any

    def fit(self, rows: Array, target: Array, weights: Array | None) -> None:
        self.estimator.fit(rows, target, sample_weight=weights)

    def predict_proba(self, rows: Array) -> Array:
        return self.estimator.predict_proba(rows)


class Tree(_Wrapped):
    def __init__(self, seed: int, **parameters: Any) -> None:
        self.estimator = DecisionTreeClassifier(**{"random_state": seed} | parameters)

    def emit(self, graph: Graph, rows: str) -> str:
        # Looking up the leaf's number in a table is twice as fast as giving the node a target for each class.
        nodes = _nodes_of(self.estimator)
        table, line = np.unique(nodes.value[nodes.is_leaf].astype(np.float32), axis=0, return_inverse=True)
        nodes.value = np.zeros((len(nodes.is_leaf), 1))
        nodes.value[nodes.is_leaf, 0] = line.ravel()
        leaf = graph.add("Cast", emit_trees(graph, rows, [nodes]), to=INT64)
        return graph.add("GatherND", table, leaf)


class Forest(_Wrapped):
    def __init__(self, seed: int, **parameters: Any) -> None:
        self.estimator = RandomForestClassifier(**{"random_state": seed} | parameters)

    def fit(self, rows: Array, target: Array, weights: Array | None) -> None:
        super().fit(rows, target, weights)
        for tree in self.estimator.estimators_:  # a tied vote must be a tie in the export too
            tree.tree_.value[:] = np.round(tree.tree_.value * VOTE_STEPS) / VOTE_STEPS

    def emit(self, graph: Graph, rows: str) -> str:
        trees = [_nodes_of(tree) for tree in self.estimator.estimators_]
        return emit_trees(graph, rows, trees, aggregate_function="AVERAGE")


class Boosting(_Wrapped):
    def __init__(self, seed: int, **parameters: Any) -> None:
        # Without the penalty, a rare class's leaves grow without bound and wreck the model.
        defaults = {"random_state": seed, "max_depth": 3, "l2_regularization": 1.0, "early_stopping": False}
        self.estimator = HistGradientBoostingClassifier(**defaults | {"min_samples_leaf": 1} | parameters)

    def emit(self, graph: Graph, rows: str) -> str:
        # scikit-learn has no public view of these trees; the export's check would catch a change.
        classes = len(self.estimator.classes_)
        first = 1 if classes == 2 else 0  # two classes have one score, against a constant zero
        trees = []
        for stage in self.estimator._predictors:
            for column, predictor in enumerate(stage, first):
                nodes = predictor.nodes
                value = np.zeros((len(nodes), classes))
                value[:, column] = nodes["value"]
                fields = (nodes[name] for name in ("feature_idx", "num_threshold", "left", "right"))
                feature, threshold, left, right = fields
                trees.append(Nodes(nodes["is_leaf"] > 0, feature, threshold, left, right, value))
        # Not as `base_values`, which onnxruntime leaves off a class that no leaf gave a weight.
        base = np.pad(self.estimator._baseline_prediction.ravel(), (first, 0)).astype(np.float32)
        return graph.add("Softmax", graph.add("Add", emit_trees(graph, rows, trees), base), axis=1)


def _nodes_of(estimator: Any) -> Nodes:
    tree = estimator.tree_
    left, right = tree.children_left, tree.children_right
    return Nodes(left < 0, tree.feature, tree.threshold, left, right, tree.value[:, 0, :])


def emit_trees(graph: Graph, rows: str, trees: list[Nodes], **attributes: Any) -> str:
    lists: dict[str, Any] = defaultdict(list)
    for number, tree in enumerate(trees):
        count, branch = len(tree.is_leaf), ~tree.is_leaf
        # A threshold that rounded up to float32 would send the value just above it the wrong way.
        threshold = tree.threshold.astype(np.float32)
        threshold = np.where(threshold > tree.threshold, np.nextafter(threshold, np.float32(-np.inf)), threshold)
        lists["nodes_treeids"] += [number] * count
        lists["nodes_nodeids"] += range(count)
        lists["nodes_modes"] += np.where(branch, "BRANCH_LEQ", "LEAF").tolist()
        lists["nodes_featureids"] += (tree.feature * branch).tolist()
        lists["nodes_values"] += np.where(branch, threshold, 0.0).tolist()
        lists["nodes_truenodeids"] += (tree.left * branch).tolist()
        lists["nodes_falsenodeids"] += (tree.right * branch).tolist()
        stated = tree.value != 0
        stated[:, 0] |= ~stated.any(axis=1)  # every leaf needs one weight
        leaves, targets = np.nonzero(stated & tree.is_leaf[:, None])
        lists["target_treeids"] += [number] * len(leaves)
        lists["target_nodeids"] += leaves.tolist()
        lists["target_ids"] += targets.tolist()
        lists["target_weights"] += tree.value[leaves, targets].tolist()
    width = trees[0].value.shape[1]
    return graph.add("TreeEnsembleRegressor", rows, domain=ML, n_targets=width, **attributes | lists)
