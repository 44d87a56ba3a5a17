"""The default model: a small tree for each kind of attack, whose thresholds are chosen by captures, not by rows.

One greedy tree has to learn every threshold again in each of its branches, and where a branch has few examples it
learns a quirk. Here each tree is a chain of rules of one or two conditions, found by sequential covering. The rules
are monotone: more evidence never makes a row more innocent, so an attack larger than any in training is still caught.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from peewit.detect.metadata import BENIGN
from peewit_trainer.data.dataset import Array
from peewit_trainer.graph import INT64, Graph
from peewit_trainer.models.trees import Nodes, emit_trees

ABOVE, AT_MOST = True, False
# For each kind: the counts that can show it, and the conditions that may narrow each. The first kind whose tree fires
# names the row. Every attack sends much, so a flood is what is left.
EVIDENCE: dict[str, dict[str, dict[str, bool]]] = {
    "web": {"service_paths_missed": {}, "service_injections": {}},
    "bruteforce": {"service_logins_failed": {"service_connections_held": AT_MOST, "target_requests": AT_MOST}},
    "recon": {
        "source_ports_probed": {},
        "source_hosts_probed": {},
        "source_neighbours_probed": {},
    },
    "dos": {
        "target_stray_packets": {},
        "target_stray_kilobytes": {},
        "port_stray_packets": {},
        "target_request_rate": {},
        "target_requests": {},
        "target_connections": {"is_mqtt": ABOVE},
        "target_messages": {},
        "service_connections_held": {},
        "service_messages": {},
    },
}
FEATURES = list(
    dict.fromkeys(f for counts in EVIDENCE.values() for main, more in counts.items() for f in (main, *more))
)

# In captures caught whole.
FALSE_CAPTURE_COST = 20.0
WRONG_NAME_COST = 0.5
RULE_COST = 0.1
CONDITION_COST = 0.4  # for a rule's second condition

_COUNTS = np.unique(np.round(2 ** np.arange(0, 17, 1 / 8))) - 0.5  # the thresholds tried
_ANY = np.array([-np.inf])
_NARROWING = np.concatenate([[0.5, 0.3, 0.2, 0.1], 2.0 ** np.arange(1, 11) + 0.5])


class Condition(NamedTuple):
    column: int
    above: bool
    threshold: float

    def holds(self, rows: Array) -> Array:
        return (rows[:, self.column] > np.float32(self.threshold)) == self.above


@dataclass(frozen=True)
class Rule:
    kind: str
    conditions: tuple[Condition, ...]
    gain: float
    chance: float = 0

    def fires(self, rows: Array) -> Array:
        return np.logical_and.reduce([condition.holds(rows) for condition in self.conditions])


@dataclass
class Samples:
    """What a rule is judged on. A sample is one variation of one capture."""

    rows: Array
    sample: Array
    share: Array  # the sample's part of its capture
    worth: Array  # the row's part of its capture's attack

    def __getitem__(self, which: Array) -> "Samples":
        return Samples(self.rows[which], self.sample[which], self.share[which], self.worth[which])


class RuleSearch:
    """Sequential covering: takes the rule that gains most, sets aside what it catches, and goes on."""

    def __init__(self, features: list[str], least_counts: list[int]) -> None:
        self.features = features
        self._counts = [_COUNTS[least - 1 < _COUNTS] for least in least_counts]

    def rules(self, samples: Samples, labels: Array) -> list[Rule]:
        benign, left, rules = samples[labels == BENIGN], labels != BENIGN, []
        for kind in EVIDENCE:
            while True:
                attacks, wanted = samples[left], labels[left] == kind
                gains = attacks.worth * np.where(wanted, 1, 0 if kind == "dos" else -WRONG_NAME_COST)
                best = max(
                    self._candidates(kind, attacks.rows, gains, benign), key=lambda rule: rule.gain, default=None
                )
                if best is None or best.gain <= 0:
                    break
                fires = best.fires(samples.rows)
                # Laplace's rule of succession, on the captures that it fires on.
                right = _captures_above(samples[fires & (labels == kind)], 0, _ANY)[0]
                wrong = _captures_above(benign[best.fires(benign.rows)], 0, _ANY)[0]
                rules.append(replace(best, chance=round(float((right + 1) / (right + wrong + 2)), 3)))
                left &= ~fires
                benign = benign[~best.fires(benign.rows)]
        return rules

    def _candidates(self, kind: str, attacks: Array, gains: Array, benign: Samples) -> Iterator[Rule]:
        for name, narrowing in EVIDENCE[kind].items():
            if name not in self.features:
                continue
            column = self.features.index(name)
            least = self._counts[column][0]
            shows = attacks[:, column] > least
            rows, worth, quiet = attacks[shows], gains[shows], benign[benign.rows[:, column] > least]
            yield self._best_threshold(kind, column, (), rows, worth, quiet)
            for other in filter(self.features.__contains__, narrowing):
                for threshold in _NARROWING:
                    second = Condition(self.features.index(other), narrowing[other], float(threshold))
                    kept = second.holds(rows)
                    yield self._best_threshold(
                        kind, column, (second,), rows[kept], worth[kept], quiet[second.holds(quiet.rows)]
                    )

    def _best_threshold(
        self, kind: str, column: int, more: tuple[Condition, ...], attacks: Array, gains: Array, benign: Samples
    ) -> Rule:
        counts = self._counts[column]
        gain = _total_above(attacks[:, column], gains, counts) - RULE_COST - CONDITION_COST * len(more)
        gain -= FALSE_CAPTURE_COST * _captures_above(benign, column, counts)
        best = len(gain) - 1 - int(gain[::-1].argmax())  # of equals, the highest
        return Rule(kind, (Condition(column, ABOVE, float(counts[best])), *more), float(gain[best]))


@dataclass
class RuleTrees:
    features: list[str]
    classes: list[str]
    rules: list[Rule]
    input_type: type = np.float32

    @classmethod
    def from_data(cls, features: list[str], classes: list[str], data: list[dict[str, Any]]) -> "RuleTrees":
        def conditions(rule: dict[str, Any]) -> tuple[Condition, ...]:
            return tuple(Condition(features.index(name), sign == ">", at) for name, sign, at in rule["if"])

        return cls(features, classes, [Rule(rule["kind"], conditions(rule), 0, rule["chance"]) for rule in data])

    def as_data(self) -> list[dict[str, Any]]:
        """The rules, for a model's metadata."""
        return [
            {
                "kind": rule.kind,
                "chance": rule.chance,
                "if": [[self.features[column], ">" if above else "<=", at] for column, above, at in rule.conditions],
            }
            for rule in self.rules
        ]

    def _table(self) -> Array:
        """The probabilities when no rule fires, then for each rule from the last to the first."""
        table = np.zeros((len(self.rules) + 1, len(self.classes)), np.float32)
        for line, rule in enumerate(reversed(self.rules), 1):
            table[line, self.classes.index(rule.kind)] = rule.chance
        table[:, self.classes.index(BENIGN)] = 1 - table.sum(axis=1)
        return table

    def predict_proba(self, rows: Array) -> Array:
        lines = np.zeros(len(rows), np.intp)
        for line, rule in enumerate(reversed(self.rules), 1):
            lines[rule.fires(rows)] = line
        return self._table()[lines]

    def emit(self, graph: Graph, rows: str) -> str:
        numbered = [(len(self.rules) - number, rule) for number, rule in enumerate(self.rules)]
        trees = [_as_tree([pair for pair in numbered if pair[1].kind == kind]) for kind in EVIDENCE]
        line = graph.add("Cast", emit_trees(graph, rows, trees, aggregate_function="MAX"), to=INT64)
        return graph.add("GatherND", self._table(), line)


def _total_above(values: Array, amounts: Array, thresholds: Array) -> Array:
    passed = np.searchsorted(thresholds, values)
    return np.cumsum(np.bincount(passed, amounts, len(thresholds) + 1)[::-1])[::-1][1:].astype(float)


def _captures_above(samples: Samples, column: int, thresholds: Array) -> Array:
    """For each threshold, how many captures have a row above it."""
    order = np.argsort(-samples.rows[:, column], kind="stable")
    highest = order[np.unique(samples.sample[order], return_index=True)[1]]
    return _total_above(samples.rows[highest, column], samples.share[highest], thresholds)


def _as_tree(rules: list[tuple[int, Rule]]) -> Nodes:
    """The tree whose leaves give the line of the first rule that fires, or 0."""
    nodes: list[tuple[bool, int, float, int, int, int]] = []

    def grow(rules: list[tuple[int, Rule]], met: int) -> int:
        at = len(nodes)
        if not rules or met == len(rules[0][1].conditions):
            nodes.append((True, 0, 0, 0, 0, rules[0][0] if rules else 0))
            return at
        column, above, threshold = rules[0][1].conditions[met]
        nodes.append(nodes[0] if nodes else (True, 0, 0, 0, 0, 0))  # filled in once its children have places
        holds, fails = grow(rules, met + 1), grow(rules[1:], 0)
        nodes[at] = (False, column, float(np.float32(threshold)), *((fails, holds) if above else (holds, fails)), 0)
        return at

    grow(rules, 0)
    is_leaf, feature, threshold, left, right, line = map(np.array, zip(*nodes, strict=True))
    return Nodes(is_leaf, feature, threshold.astype(float), left, right, line[:, None].astype(float))
