import numpy as np
import pytest
from sklearn import preprocessing

from peewit_trainer.data.dataset import Dataset, encode
from peewit_trainer.prepare.balance import smote_enn, undersample
from peewit_trainer.prepare.bins import digitize, fit_edges
from peewit_trainer.prepare.split import folds, holdout
from peewit_trainer.prepare.transforms import apply_steps, fit_transforms
from support.tables import traffic

DATA = traffic()
TARGET = encode(DATA.labels)[1]


def bins_of(values, bins, target=None):
    column = np.array([values], np.float32)
    return digitize(column, fit_edges(column, np.array(target), bins))[0].tolist()


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("standard", preprocessing.StandardScaler()),
        ("min-max", preprocessing.MinMaxScaler()),
        ("robust", preprocessing.RobustScaler()),
        ("l2", preprocessing.Normalizer()),
        ("yeo-johnson", preprocessing.PowerTransformer()),
    ],
)
def test_transforms_learn_from_training_rows_as_scikit_learn_does(name, oracle):
    train, test = DATA.values[:200, :4].astype(float), DATA.values[200:, :4].astype(float)
    ours = apply_steps(fit_transforms([name], train, TARGET[:200]), test)
    np.testing.assert_allclose(ours, oracle.fit(train).transform(test), atol=2e-3)


def test_equal_width_bins_are_closed_on_the_right():
    assert bins_of([0, 1, 1.5, 2, 2.5, 3], 3) == [0, 0, 1, 1, 2, 2]


def test_quantile_bins_keep_few_values_apart_and_give_a_common_value_its_own():
    assert bins_of([5, 1e9, 5.5, 5], "quantile") == [0, 2, 1, 0]
    codes = np.array(bins_of([*range(100), *[50] * 300], "quantile"))
    assert np.count_nonzero(codes == codes[50]) == 301


def test_mdl_cuts_where_the_class_changes_and_not_in_noise():
    assert bins_of(range(60), "mdl", [0] * 20 + [1] * 20 + [0] * 20) == [0] * 20 + [1] * 20 + [2] * 20
    assert bins_of(range(60), "mdl", [0, 1] * 30) == [0] * 60


def test_rows_of_one_origin_are_never_on_both_sides():
    groups = np.arange(len(DATA)) % 7
    labels = np.where(groups == 3, "only here", DATA.labels)
    grouped = Dataset(DATA.values, DATA.features, labels, groups=groups)
    for seed in range(8):
        train, test = holdout(grouped, seed=seed)
        assert len(test)
        assert set(labels[train]) == set(labels)
        for train, test in [holdout(grouped, seed=seed), *folds(labels, groups, 3, seed)]:
            assert not set(groups[train]) & set(groups[test])


def test_folds_leave_out_every_row_once_and_spread_each_class():
    tests = [test for _, test in folds(DATA.labels, None, 5)]
    assert sorted(np.concatenate(tests)) == list(range(len(DATA)))
    assert np.ptp([np.bincount(TARGET[test]) for test in tests], axis=0).max() <= 1


def test_undersampling_cuts_only_the_largest_class():
    before, after = np.bincount(TARGET), np.bincount(encode(undersample(DATA).labels)[1])
    assert after.tolist() == np.minimum(before, sorted(before)[-2]).tolist()


def test_smote_fills_in_between_a_rare_class_and_enn_drops_a_stray_row():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.uniform(0, 1, 100), rng.uniform(10, 11, 10), [10.5]])[:, None].astype(np.float32)
    balanced = smote_enn(Dataset(values, ["x"], np.array(["a"] * 100 + ["b"] * 10 + ["a"])))
    common, rare = (balanced.values[balanced.labels == name, 0] for name in "ab")
    assert len(common) == 100
    assert common.max() <= 1
    assert len(np.unique(rare)) > 85
    assert 10 <= rare.min() < rare.max() <= 11
