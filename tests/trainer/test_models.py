from dataclasses import replace

import numpy as np
import onnx
import pytest
from scipy.stats import norm
from sklearn import metrics
from sklearn.neighbors import KNeighborsClassifier

from peewit.detect.model import Model, read_metadata
from peewit.detect.runtime import open_session
from peewit.errors import PeewitError
from peewit.features import catalogue
from peewit_trainer.data.dataset import Dataset
from peewit_trainer.metrics import measure
from peewit_trainer.models.export import check_export, export, score, to_onnx
from peewit_trainer.models.fit import fit_model
from peewit_trainer.names import TRANSFORMS
from support.tables import traffic

DATA, UNSEEN = traffic(400), traffic(300, seed=1)
KINDS = {
    "dt": ("dt", {}),
    "knn": ("knn", {}),
    "condensed knn": ("knn", {"points": 90}),
    "rf": ("rf", {"n_estimators": 10, "min_samples_leaf": 2}),
    "gb": ("gb", {"max_iter": 20}),
    "mlp": ("mlp", {"epochs": 40}),
    "elu": ("mlp", {"network": "elu", "epochs": 15, "learning_rate": 1e-3}),
    "nb": ("nb", {}),
    "gaussian nb": ("nb", {"transforms": []}),
}


def exported(fitted, values):
    return score(open_session(to_onnx(fitted)), values)


def awkward_rows():
    """Unseen rows and categories, zeros, negatives, and the ends of float32."""
    extremes = np.random.default_rng(0).choice([0, -1, 7, 1e-30, 1e9, -1e9, 3e38, -3e38], (200, 5))
    return np.vstack([UNSEEN.values, extremes.astype(np.float32)])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.filterwarnings("ignore:invalid value encountered in reduce")  # scikit-learn sums the extreme rows
def test_each_model_learns_and_its_export_agrees(name, classes):
    kind, parameters = KINDS[name]
    train, test = (
        replace(d, labels=np.where(d.labels == "dos", "dos", "benign")) if classes == 2 else d for d in (DATA, UNSEEN)
    )
    fitted = fit_model(train, kind, **parameters)
    assert np.mean(fitted.predict(test.values) == test.labels) > 0.8
    onnx.checker.check_model(to_onnx(fitted), full_check=True)
    rows = awkward_rows()
    found, expected = exported(fitted, rows), fitted.probabilities(rows)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert found.argmax(axis=1).tolist() == expected.argmax(axis=1).tolist()


@pytest.mark.parametrize("name", KINDS)
def test_each_model_runs_in_the_agent_and_a_seed_repeats_it(name):
    kind, parameters = KINDS[name]
    data = replace(DATA, features=list(catalogue.CATALOGUE)[:5], categories={}, catalogue_version=catalogue.VERSION)
    fitted = fit_model(data, kind, seed=7, **parameters)
    content = export(fitted, data)
    assert content == export(fit_model(data, kind, seed=7, **parameters), data)
    model = Model(content, name)
    assert model.metadata.usual[data.features[1]] == np.median(data.values[data.labels == "benign", 1])
    for rows in (1, 64, 65):
        np.testing.assert_allclose(model.score(data.values[:rows]), fitted.probabilities(data.values[:rows]), atol=1e-5)


@pytest.mark.parametrize("kind", ["dt", "knn", "nb"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_are_inside_the_graph(kind, transform):
    fitted = fit_model(DATA, kind, transforms=[transform])
    rows = np.vstack([DATA.values, UNSEEN.values])
    np.testing.assert_allclose(exported(fitted, rows), fitted.probabilities(rows), atol=1e-5)


def test_a_trees_graph_has_no_scaling():
    graph = onnx.load_model_from_string(to_onnx(fit_model(DATA, "dt", transforms=["standard", "min-max"]))).graph
    assert [node.op_type for node in graph.node] == ["TreeEnsembleRegressor", "Cast", "GatherND"]


@pytest.mark.parametrize("kind", ["dt", "rf", "gb"])
def test_neighbouring_floats_fall_on_the_fitted_side_of_a_threshold(kind):
    values = (2.0**24 + 2 * np.arange(40)).astype(np.float32)[:, None]  # no float32 lies between two of these
    data = Dataset(values.repeat(3, axis=0), ["x"], np.array(["a", "b"] * 20).repeat(3))
    fitted = fit_model(data, kind)
    assert len(set(fitted.predict(values))) == 2
    np.testing.assert_allclose(exported(fitted, values), fitted.probabilities(values), atol=1e-5)


@pytest.mark.parametrize("kind", ["dt", "rf", "knn"])
@pytest.mark.parametrize("offset", [0, 1e7])
def test_ties_and_large_values_give_the_fitted_probabilities_exactly(kind, offset):
    rng = np.random.default_rng(0)
    values = (rng.integers(4, size=(200, 3)) + offset).astype(np.float32)
    fitted = fit_model(Dataset(values, list("xyz"), rng.choice(list("abc"), 200)), kind, transforms=[])
    rows = (rng.integers(-1, 6, size=(500, 3)) + offset).astype(np.float32)
    np.testing.assert_array_equal(exported(fitted, rows), fitted.probabilities(rows))


def test_an_uncondensed_knn_is_scikit_learns():
    train, test = (data.columns(["rate", "noise"]) for data in (DATA, UNSEEN))
    theirs = KNeighborsClassifier(5).fit(train.values, train.labels).predict_proba(test.values)
    np.testing.assert_allclose(exported(fit_model(train, "knn", transforms=[]), test.values), theirs, atol=1e-6)


def test_a_condensed_knn_keeps_to_its_size_and_keeps_a_rare_class():
    data = traffic(3000).columns(["rate", "size"])
    data.values[:2], data.labels[:2] = (900, 9000), "rare"
    fitted = fit_model(data, "knn", points=120)
    assert len(fitted.classifier.points) <= 120
    assert fitted.predict(data.values[:1]) == ["rare"]
    assert np.mean(fitted.predict(UNSEEN.values[:, :2]) == UNSEEN.labels) > 0.95


@pytest.mark.parametrize("name", KINDS)
def test_weights_decide_between_conflicting_rows(name):
    kind, parameters = KINDS[name]
    values, labels = np.repeat([[0], [1]], 100, axis=0).astype(np.float32), np.array(["a", "a", "a", "b"] * 50)
    data = Dataset(values, ["x"], labels, weights=np.where(labels == "b", 100.0, 1.0))
    assert set(fit_model(data, kind, **parameters).predict(values)) == {"b"}


def test_naive_bayes_takes_the_gaussians_mass_over_a_step():
    data = Dataset(np.array([[0], [2], [4], [4], [6]], np.float32), ["x"], np.array(list("aaabb")))
    mass = [norm(mean, spread).cdf(5) - norm(mean, spread).cdf(3) for mean, spread in ((2, np.sqrt(8 / 3)), (5, 1))]
    joint = np.array([4, 3]) * mass
    found = fit_model(data, "nb", transforms=[]).probabilities(np.array([[4.3]], np.float32))
    np.testing.assert_allclose(found[0], joint / joint.sum(), rtol=1e-6)


def test_the_check_refuses_another_models_export():
    with pytest.raises(PeewitError, match="differs from the fitted one"):
        check_export(to_onnx(fit_model(DATA, "dt", max_depth=1)), fit_model(DATA, "dt"), DATA.values)


def test_metrics_agree_with_scikit_learn():
    rng, classes = np.random.default_rng(0), np.array(["benign", "dos", "recon"])
    probabilities = (
        rng.dirichlet([1, 1, 1], len(DATA)) / 2 + (DATA.labels[:, None] == classes) * rng.random((len(DATA), 1)) / 2
    )
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    true, called = DATA.labels, classes[probabilities.argmax(axis=1)]
    assert measure(true, probabilities, classes).summary() == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, called),
            "macro_f1": metrics.f1_score(true, called, average="macro"),
            "macro_precision": metrics.precision_score(true, called, average="macro"),
            "macro_recall": metrics.recall_score(true, called, average="macro"),
            "weighted_f1": metrics.f1_score(true, called, average="weighted"),
            "kappa": metrics.cohen_kappa_score(true, called),
            "roc_auc": metrics.roc_auc_score(true, probabilities, multi_class="ovr"),
            "false_positive_rate": np.mean(called[true == "benign"] != "benign"),
            "detection_rate": np.mean(called[true != "benign"] != "benign"),
        }
    )


@pytest.mark.parametrize("kind", KINDS)
def test_rows_under_the_floors_score_as_a_blank_one(kind):
    name, settings = KINDS[kind]
    data = replace(DATA, values=np.abs(DATA.values))
    model = onnx.load_model_from_string(content := export(fit_model(data, name, **settings), data))
    metadata = read_metadata(model.metadata_props[0].value)
    assert bool(metadata.floors) == (name in ("dt", "rf", "gb"))
    floors = np.array([metadata.floors.get(feature, 0) for feature in metadata.features], np.float32)
    rows = np.vstack([floors * 0, floors, floors * np.random.default_rng(0).random((50, len(floors)))])
    scores = score(open_session(content), rows)
    np.testing.assert_allclose(scores, scores[[0] * len(rows)], atol=1e-6)
