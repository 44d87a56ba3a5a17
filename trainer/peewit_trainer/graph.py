"""A few lines of ONNX graph building, shared by transforms and models."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from peewit_trainer.data.dataset import Array

FLOAT, DOUBLE, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64
ML = "ai.onnx.ml"


class Graph:
    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix  # keeps a subgraph's names apart from its parent's
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: str | Array | float, outputs: int = 1, **attributes: Any) -> str:
        """Adds a node and names its last output. An input that is no name becomes a constant; floats are doubles."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        results = [f"{self.prefix}n{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[-1]

    def constant(self, value: Array | float) -> str:
        name = f"{self.prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def finish(self, source: onnx.ValueInfoProto, result: onnx.ValueInfoProto) -> onnx.GraphProto:
        """The graph from `source` to `result`, which the last node added gives."""
        self.nodes[-1].output[-1] = result.name
        return helper.make_graph(self.nodes, self.prefix or "peewit", [source], [result], self.constants)


def tensor(name: str, kind: int, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)
