"""Turns a fitted model into the agent's ONNX file, and proves that the two agree."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from peewit.destinations import write_whole
from peewit.detect.metadata import BENIGN, INPUT, METADATA_KEY, OUTPUT, ModelMetadata
from peewit.detect.runtime import open_session
from peewit.errors import PeewitError
from peewit_trainer.data.dataset import Array, Dataset
from peewit_trainer.graph import DOUBLE, FLOAT, ML, Graph, tensor
from peewit_trainer.models.fit import Fitted

# Pinned: later versions drop TreeEnsembleRegressor, and older runtimes refuse newer files.
IR_VERSION, OPSET, ML_OPSET = 8, 17, 3
CHECKED_ROWS = 20_000
EXACT = ("dt", "knn", "rf")
_HUGE = 1e38
TOLERANCE = 1e-3  # for models that sum rounded numbers


def export(fitted: Fitted, dataset: Dataset, **metadata: Any) -> bytes:
    """The model file, checked against `fitted` on the rows of `dataset`, which it was trained on.

    Keywords set fields of `ModelMetadata`, such as `quality` or `thresholds`; `training` adds to our own notes.
    """
    dataset = dataset.columns(fitted.features)
    benign, graph = dataset.values[dataset.labels == BENIGN], to_onnx(fitted)
    fields = {
        "kind": fitted.kind,
        "features": fitted.features,
        "classes": fitted.classes,
        "catalogue_version": dataset.catalogue_version,
        "usual": dict(zip(fitted.features, np.median(benign, axis=0).tolist(), strict=True)) if len(benign) else {},
        "floors": {fitted.features[column]: floor for column, floor in floors(graph).items()},
        "sources": dataset.sources,
        "validated": dataset.catalogue_version is not None,
    } | metadata
    categories = {"categories": dataset.categories} if dataset.categories else {}
    fields["training"] = fitted.settings | {"rows": len(dataset)} | categories | metadata.get("training", {})
    model = with_metadata(graph, ModelMetadata.model_validate(fields))
    check_export(model, fitted, dataset.values[:: -(-len(dataset) // CHECKED_ROWS)])
    return model


def write_model(path: Path, model: bytes) -> None:
    write_whole(path, model)


def to_onnx(fitted: Fitted) -> bytes:
    graph, rows = Graph(), INPUT
    in_doubles = fitted.classifier.input_type is np.float64
    if fitted.steps or in_doubles:
        rows = graph.add("Cast", rows, to=DOUBLE)
        for step in fitted.steps:
            rows = step.emit(graph, rows)
        if not in_doubles:
            rows = graph.add("Cast", rows, to=FLOAT)
    fitted.classifier.emit(graph, rows)
    source, result = (
        tensor(INPUT, FLOAT, "rows", len(fitted.features)),
        tensor(OUTPUT, FLOAT, "rows", len(fitted.classes)),
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, ML_OPSET)]
    model = helper.make_model(graph.finish(source, result), ir_version=IR_VERSION, opset_imports=opsets)
    return model.SerializeToString()


def floors(model: bytes) -> dict[int, float]:
    """By column, the least value at which any branch parts; nothing unless trees alone read the input."""
    readers = [node for node in onnx.load_model_from_string(model).graph.node if INPUT in node.input]
    if [node.op_type for node in readers] != ["TreeEnsembleRegressor"]:
        return {}
    nodes = {attribute.name: helper.get_attribute_value(attribute) for attribute in readers[0].attribute}
    least: dict[int, float] = {}
    for mode, column, value in zip(nodes["nodes_modes"], nodes["nodes_featureids"], nodes["nodes_values"], strict=True):
        if mode != b"LEAF":
            least[column] = min(value, least.get(column, _HUGE))
    return least


def with_metadata(model: bytes, metadata: ModelMetadata) -> bytes:
    parsed = onnx.load_model_from_string(model)
    helper.set_model_props(parsed, {METADATA_KEY: metadata.model_dump_json()})
    return parsed.SerializeToString()


def score(session: Any, values: Array) -> Array:
    """An exported model's probabilities, a batch at a time as in the agent."""
    batches = np.array_split(np.ascontiguousarray(values, np.float32), len(values) // 4096 + 1)
    return np.concatenate([session.run([OUTPUT], {INPUT: batch})[0] for batch in batches])


def check_export(model: bytes, fitted: Fitted, values: Array) -> None:
    """Refuses an export whose probabilities, and so labels, are not the fitted model's."""
    expected, found = fitted.probabilities(values), score(open_session(model), values)
    agree = (np.abs(found - expected) <= TOLERANCE).all(axis=1)
    if fitted.kind in EXACT:
        agree &= found.argmax(axis=1) == expected.argmax(axis=1)
    if not agree.all():
        wrong = np.count_nonzero(~agree)
        raise PeewitError(f"the exported {fitted.kind} differs from the fitted one on {wrong} of {len(values)} rows")
