"""The two papers' neural networks."""

from itertools import pairwise

import numpy as np
from scipy.special import softmax
from sklearn.neural_network import MLPClassifier

from peewit.errors import PeewitError
from peewit_trainer.data.dataset import Array
from peewit_trainer.graph import DOUBLE, FLOAT, Graph

ELU_LAYERS = (120, 120, 120, 120)
RELU_LAYERS = (100, 50)


class Network:
    """`lbfgs` is two ReLU layers fitted by L-BFGS; `elu` is four ELU layers fitted by Adam."""

    input_type: type = np.float64

    def __init__(
        self,
        seed: int,
        network: str = "lbfgs",
        epochs: int | None = None,
        learning_rate: float = 1e-4,
        batch: int = 100,
    ) -> None:
        if network not in ("lbfgs", "elu"):
            raise PeewitError(f"unknown network {network!r}; choose lbfgs or elu")
        if batch < 1:
            raise PeewitError("batch must be at least 1")
        self.seed, self.elu, self.learning_rate, self.batch = seed, network == "elu", learning_rate, batch
        self.epochs = epochs or (100 if self.elu else 200)

    def fit(self, rows: Array, target: Array, weights: Array | None) -> None:
        if self.elu:
            self.layers = self._fit_by_adam(rows.astype(np.float32), target, weights)
            return
        fitted = MLPClassifier(RELU_LAYERS, solver="lbfgs", max_iter=self.epochs, random_state=self.seed)
        fitted.fit(rows.astype(np.float32), target, sample_weight=weights)
        layers = list(zip(fitted.coefs_, fitted.intercepts_, strict=True))
        if len(fitted.classes_) == 2:  # one logistic output is a softmax against a constant zero
            layers[-1] = np.pad(layers[-1][0], ((0, 0), (1, 0))), np.pad(layers[-1][1], (1, 0))
        self.layers = [(matrix.astype(np.float32), bias.astype(np.float32)) for matrix, bias in layers]

    def predict_proba(self, rows: Array) -> Array:
        parts = np.array_split(rows, len(rows) // 4096 + 1)
        return np.concatenate([softmax(self._forward(self.layers, part)[-1], axis=1) for part in parts])

    def emit(self, graph: Graph, rows: str) -> str:
        for depth, (matrix, bias) in enumerate(self.layers):
            if depth and self.elu:  # onnxruntime has no Elu for doubles
                negative = graph.add("Sub", graph.add("Exp", graph.add("Clip", rows, -700.0, 0.0)), 1.0)
                rows = graph.add("Max", rows, negative)
            elif depth:
                rows = graph.add("Max", rows, 0.0)
            rows = graph.add("Gemm", rows, graph.add("Cast", matrix, to=DOUBLE), graph.add("Cast", bias, to=DOUBLE))
        return graph.add("Cast", graph.add("Softmax", rows, axis=1), to=FLOAT)

    def _forward(self, layers: list[tuple[Array, Array]], rows: Array) -> list[Array]:
        """The input of every layer, and then the scores."""
        outputs = [rows]
        for matrix, bias in layers[:-1]:
            sums = outputs[-1] @ matrix + bias
            outputs.append(np.maximum(sums, np.exp(np.minimum(sums, 0)) - 1 if self.elu else 0))
        return [*outputs, outputs[-1] @ layers[-1][0] + layers[-1][1]]

    def _fit_by_adam(self, rows: Array, target: Array, weights: Array | None) -> list[tuple[Array, Array]]:
        """scikit-learn has no ELU. Initial weights and Adam's constants are those of Keras, which the paper used."""
        rng = np.random.default_rng(self.seed)
        shapes = list(pairwise((rows.shape[1], *ELU_LAYERS, int(target.max()) + 1)))
        flat, gradient, momentum, energy = np.zeros((4, sum((n + 1) * m for n, m in shapes)), np.float32)
        layers, slopes = _as_layers(flat, shapes), _as_layers(gradient, shapes)
        for matrix, _ in layers:
            matrix[:] = rng.uniform(-1, 1, matrix.shape) * np.sqrt(6 / sum(matrix.shape))
        worth = (np.ones(len(rows)) if weights is None else weights / weights.mean()).astype(np.float32)
        step = 0
        for _ in range(self.epochs):
            for batch in np.array_split(rng.permutation(len(rows)), -(-len(rows) // self.batch)):
                outputs = self._forward(layers, rows[batch])
                error = softmax(np.maximum(outputs[-1] - outputs[-1].max(axis=1, keepdims=True), -30), axis=1)
                error[np.arange(len(batch)), target[batch]] -= 1
                error *= worth[batch, None] / len(batch)
                for depth in reversed(range(len(layers))):
                    np.matmul(outputs[depth].T, error, out=slopes[depth][0])
                    error.sum(axis=0, out=slopes[depth][1])
                    if depth:
                        error = (error @ layers[depth][0].T) * (np.minimum(outputs[depth], 0) + 1)
                step += 1
                momentum += 0.1 * (gradient - momentum)
                energy += 0.001 * (gradient * gradient - energy)
                flat -= (
                    self.learning_rate
                    * (1 - 0.999**step) ** 0.5
                    / (1 - 0.9**step)
                    * momentum
                    / (np.sqrt(energy) + 1e-7)
                )
        return layers


def _as_layers(flat: Array, shapes: list[tuple[int, int]]) -> list[tuple[Array, Array]]:
    """Views of one vector as each layer's matrix and bias, so that Adam updates them all at once."""
    parts = np.split(flat, np.cumsum([(n + 1) * m for n, m in shapes])[:-1])
    return [(part[:-m].reshape(n, m), part[-m:]) for part, (n, m) in zip(parts, shapes, strict=True)]
