from collections import Counter
from itertools import combinations, product
from math import log2, sqrt

import numpy as np
import pytest
from scipy.stats import chi2_contingency
from sklearn.base import clone
from sklearn.feature_selection import RFE, mutual_info_classif
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from peewit_trainer.data import files
from peewit_trainer.data.dataset import Dataset
from peewit_trainer.data.load import load_table
from peewit_trainer.models.fit import fit_model
from peewit_trainer.names import METHODS, SEARCHES
from peewit_trainer.prepare.split import folds
from peewit_trainer.select.methods import STREAMING, make_selector, select, select_streaming
from peewit_trainer.select.search import search
from support.tables import as_rows, traffic, write_csv

RNG = np.random.default_rng(3)
Y = RNG.integers(3, size=120)
X = np.column_stack(
    [np.where(RNG.random(120) < keep, Y, RNG.integers(4, size=120)) for keep in (0.7, 0.5, 0.6, 0.3, 0)]
)
X = np.column_stack([X, np.where(RNG.random(120) < 0.9, X[:, 0], 3)])
SUBSET_SCORES = ["mrmr", "mifs", "mmifs", "multivariate-mi", "ecofs", "cfs", "sfs-forward"]


def entropy(*columns):
    rows = list(zip(*columns, strict=True))
    return -sum(n / len(rows) * log2(n / len(rows)) for n in Counter(rows).values())


def shared(a, b):
    return entropy(a) + entropy(b) - entropy(a, b)


def shared_by_three(a, b, c):
    return shared(a, b) - (entropy(a, c) + entropy(b, c) - entropy(a, b, c) - entropy(c))


def su(a, b):
    return 2 * shared(a, b) / (entropy(a) + entropy(b))


def pearson(a, b):
    return abs(np.corrcoef(a, b)[0, 1])


def fit(method, k=None, values=X, target=Y, **options):
    return make_selector(method, k, **options).fit(values, target)


@pytest.mark.parametrize(
    ("method", "definition"),
    [
        ("info-gain", lambda x: entropy(Y) - sum(np.mean(x == v) * entropy(Y[x == v]) for v in set(x))),
        ("mutual-info", lambda x: shared(x, Y)),
        ("su", lambda x: su(x, Y)),
        ("chi2", lambda x: chi2_contingency([np.bincount(Y[x == v], minlength=3) for v in set(x)]).statistic),
        ("pearson", lambda x: sum(np.mean(c == Y) * pearson(x, c == Y) for c in range(3))),
    ],
)
def test_rankers_follow_their_definitions(method, definition):
    expected, selector = np.array([definition(column) for column in X.T]), fit(method)
    assert selector.order_.tolist() == np.argsort(-expected).tolist()
    np.testing.assert_allclose(selector.scores_, expected[selector.order_])


def mmifs_redundancy(x, chosen):
    if len(chosen) < 2:
        return sum(shared(x, s) for s in chosen)
    return np.mean([shared_by_three(x, *pair) for pair in combinations(chosen, 2)])


@pytest.mark.parametrize(
    ("method", "options", "penalty"),
    [
        ("mrmr", {}, lambda x, chosen: sum(shared(x, s) for s in chosen) / max(len(chosen), 1)),
        ("mifs", {"beta": 0.8}, lambda x, chosen: 0.8 * sum(shared(x, s) for s in chosen)),
        ("mmifs", {"beta": 0.3}, lambda x, chosen: 0.3 * mmifs_redundancy(x, chosen)),
        ("multivariate-mi", {}, lambda x, chosen: sum(shared_by_three(x, s, Y) for s in chosen)),
    ],
)
def test_greedy_methods_follow_their_definitions(method, options, penalty):
    selector, chosen = fit(method, 5, **options), []
    for column, score in zip(selector.order_, selector.scores_, strict=True):
        gains = {j: shared(X[:, j], Y) - penalty(X[:, j], list(X.T[chosen])) for j in range(6) if j not in chosen}
        assert column == max(gains, key=gains.get)
        assert score == pytest.approx(gains[column])
        chosen.append(column)


def test_multivariate_information_sees_a_pair_that_works_only_together():
    a, b, c = np.array(list(product([0, 1], repeat=3)) * 4).T
    assert fit("multivariate-mi", 2, np.column_stack([a, c, b]), a ^ b).order_.tolist() == [0, 2]


def test_fcbf_drops_what_a_better_column_covers():
    kept = []
    for j in sorted(range(6), key=lambda j: -su(X[:, j], Y)):
        if all(su(X[:, i], X[:, j]) < su(X[:, j], Y) for i in kept):
            kept.append(j)
    assert 5 not in kept
    assert fit("fcbf").order_.tolist() == kept
    assert fit("fcbf", threshold=0.3).order_.tolist() == [j for j in kept if su(X[:, j], Y) > 0.3]


def test_fcbf_sharp_removes_the_weakest_first_and_stops_at_k():
    ranked = fit("su").order_.tolist()
    assert fit("fcbf-sharp", 5).order_.tolist() == ranked[:5]
    assert [len(fit("fcbf-sharp", k).order_) for k in (6, 4)] == [6, 4]
    assert 5 not in fit("fcbf-sharp").order_


def test_ecofs_keeps_a_column_only_while_it_says_more_about_the_class_than_about_the_chosen():
    chosen = fit("ecofs").order_.tolist()

    def gain(j, among):
        return su(X[:, j], Y) - max(su(X[:, j], X[:, i]) for i in among)

    assert chosen[0] == fit("su").order_[0]
    assert len(chosen) > 1
    assert all(gain(j, chosen[:place]) > 0 for place, j in enumerate(chosen) if place)
    assert all(gain(j, chosen) <= 0 for j in set(range(6)) - set(chosen))


@pytest.mark.parametrize(("measure", "correlation"), [("su", su), ("pearson", pearson)])
def test_cfs_finds_the_subset_of_greatest_merit(measure, correlation):
    target = Y > 0

    def merit(subset):
        between = sum(correlation(X[:, i], X[:, j]) for i, j in combinations(subset, 2))
        return sum(correlation(X[:, i], target) for i in subset) / sqrt(len(subset) + 2 * between)

    best = max((subset for size in range(1, 7) for subset in combinations(range(6), size)), key=merit)
    selector = fit("cfs", target=target, measure=measure)
    assert sorted(selector.order_) == list(best)
    assert selector.scores_[-1] == pytest.approx(merit(best))


def test_pearson_can_drop_what_repeats_a_better_column():
    assert {"rate", "echo"} <= set(select(traffic(), "pearson").features)
    assert "echo" not in select(traffic(), "pearson", threshold=0.95).features


@pytest.mark.parametrize("name", SEARCHES)
def test_every_search_finds_the_best_of_a_simple_score(name):
    worth = [3, -1, 5, -2, 1, -4, 2, -3]

    def score(subset):
        return sum(worth[column] for column in subset)

    assert search(name, score, 8) == [(2, 5), (0, 8), (6, 10), (4, 11)]
    assert search(name, score, 8, k=2) == [(2, 5), (0, 8)]


def test_best_first_gets_past_a_dip_that_stops_a_climb():
    scores = {frozenset({0}): 2, frozenset({0, 1}): 1, frozenset({0, 1, 2}): 9}
    found = {name: {column for column, _ in search(name, lambda s: scores.get(s, 0), 4)} for name in SEARCHES}
    assert found["forward"] == found["both"] == {0}
    assert found["best-first"] == {0, 1, 2}


@pytest.mark.parametrize(("method", "name"), list(product(SUBSET_SCORES, SEARCHES)))
def test_any_search_works_with_any_subset_score(method, name):
    a, b, noise = np.array(list(product(range(3), range(2), range(2))) * 8).T
    assert sorted(fit(method, 2, np.column_stack([noise, a, b]), 2 * a + b, search=name).order_) == [1, 2]


def test_neighbour_information_agrees_with_scikit_learn():
    values = np.random.default_rng(0).normal(size=(120, 3)) + Y[:, None] * [2, 0.7, 0]
    selector = fit("mutual-info-knn", values=values)
    expected = mutual_info_classif(values.astype(np.float32).astype(float), Y, random_state=0) / np.log(2)
    np.testing.assert_allclose(selector.scores_, expected[selector.order_], atol=1e-6)


def test_exact_rfe_is_scikit_learns():
    theirs = RFE(DecisionTreeClassifier(random_state=42), n_features_to_select=3).fit(X, Y)
    assert fit("rfe", 3, exact=True).get_support().tolist() == theirs.support_.tolist()


def test_fast_rfe_finds_the_columns_that_matter_among_many():
    values = np.random.default_rng(0).normal(size=(600, 40))
    target = (values[:, 7] > 0) + 2 * (values[:, 30] > values[:, 11])
    assert sorted(fit("rfe", 3, values, target).order_) == [7, 11, 30]


def test_the_hybrid_scores_each_thresholds_subset_by_naive_bayes():
    selector, gains = fit("hybrid", bins="quantile", categorical=range(6)), fit("info-gain")
    sizes = {int((gains.scores_ > 0.05 * step).sum()) for step in range(40)} - {0}
    assert set(selector.accuracies_) == sizes
    names = list("abcdef")
    data = Dataset(X.astype(np.float32), names, Y.astype(str), categories={name: list("0123") for name in names})
    for size in sizes:
        part = data.columns([names[column] for column in gains.order_[:size]])
        right = sum(
            (fit_model(part.rows(train), "nb").predict(part.values[test]) == part.labels[test]).sum()
            for train, test in folds(Y, None, 10)
        )
        assert selector.accuracies_[size] == pytest.approx(right / len(Y))
    assert selector.accuracies_[len(selector.order_)] == max(selector.accuracies_.values())


@pytest.mark.parametrize("method", METHODS)
def test_every_selector_works_in_a_pipeline(method):
    data = traffic(400).columns(["noise", "size", "proto", "rate"])
    pipeline = make_pipeline(clone(make_selector(method, 2)), DecisionTreeClassifier(random_state=0))
    assert cross_val_score(pipeline, data.values, data.labels, cv=2).mean() > 0.9
    assert pipeline.fit(data.values, data.labels)[0].get_feature_names_out(data.features).tolist() == ["size", "rate"]


@pytest.mark.parametrize("method", ["info-gain", "mrmr", "pearson", "rfe"])
def test_a_weight_counts_as_copies_of_its_row(method):
    weights = np.random.default_rng(0).integers(1, 5, len(Y))
    weighted = make_selector(method, 3).fit(X, Y, weights)
    copied = fit(method, 3, X.repeat(weights, axis=0), Y.repeat(weights))
    np.testing.assert_allclose(weighted.scores_, copied.scores_)


@pytest.mark.parametrize("method", STREAMING)
def test_streaming_a_table_gives_what_memory_gives(tmp_path, monkeypatch, method):
    monkeypatch.setattr(files, "HEAD_BYTES", 4000)
    monkeypatch.setattr(files, "BLOCK_BYTES", 4000)
    rows = as_rows(traffic(600))
    rows[500][3] = "NaN"
    path = write_csv(tmp_path / "t.csv", rows)
    options = {} if method == "pearson" else {"bins": 6}
    whole = select(load_table([path]).dataset, method, 3, **options)
    streamed = select_streaming(load_table([path], max_rows=50), method, 3, **options)
    assert streamed.features == whole.features
    np.testing.assert_allclose(streamed.scores, whole.scores, atol=1e-9)
