"""Parts and folds: by origin where rows have one, else stratified by class."""

import numpy as np
from sklearn.model_selection import train_test_split

from peewit_trainer.data.dataset import Array, Dataset, encode, row_keys
from peewit_trainer.data.sample import lowest_keys

Split = tuple[Array, Array]  # indices of the training rows, and of the rows left out


def holdout(dataset: Dataset, share: float = 0.3, seed: int = 42) -> Split:
    """Leaves out about `share` of the rows, or none if that cannot be done. Every class stays in training."""
    _, target = encode(dataset.labels)
    if dataset.groups is not None:
        left_out = _whole_groups(target, encode(dataset.groups)[1], share, seed)
        return unmixed(dataset, (np.flatnonzero(~left_out), np.flatnonzero(left_out)))
    sizes = np.bincount(target)
    alone, rest = np.flatnonzero(sizes[target] == 1), np.flatnonzero(sizes[target] > 1)
    if min(share, 1 - share) * len(rest) < max(int(np.count_nonzero(sizes > 1)), 1):
        return np.arange(len(target)), np.arange(0)
    train, test = train_test_split(rest, test_size=share, random_state=seed, stratify=target[rest])
    unlearned = ~np.isin(target[test], target[train])
    return np.concatenate([train, alone, test[unlearned]]), test[~unlearned]


def unmixed(dataset: Dataset, split: Split) -> Split:
    """Without the rows whose attack was laid over the traffic of an origin on the other side."""
    if dataset.groups is None or dataset.backgrounds is None:
        return split
    train, test = (
        rows[~np.isin(dataset.backgrounds[rows], np.unique(dataset.groups[others]))]
        for rows, others in (split, split[::-1])
    )
    return train, test


def _whole_groups(target: Array, groups: Array, share: float, seed: int) -> Array:
    rows = np.zeros((groups.max() + 1, target.max() + 1), np.int64)
    np.add.at(rows, (groups, target), 1)
    left_out = np.zeros(len(rows), bool)
    remaining, count = rows.sum(axis=0), 0
    for group in np.random.default_rng(seed).permutation(len(rows)):
        if count < share * len(rows) and (remaining > rows[group]).all():
            left_out[group], remaining, count = True, remaining - rows[group], count + 1
    return left_out[groups]


def folds(target: Array, groups: Array | None, count: int, seed: int = 42) -> list[Split]:
    """Up to `count` folds, which leave out each row once. There are none with one origin only."""
    rng = np.random.default_rng(seed)
    units = np.arange(len(target)) if groups is None else encode(groups)[1]
    kinds = np.zeros(units.max() + 1, np.int64)
    np.maximum.at(kinds, units, encode(target)[1])
    # Dealing out rows, or origins, in order of class spreads each class over the folds.
    fold_of = np.empty(len(kinds), np.int64)
    fold_of[np.lexsort((rng.random(len(kinds)), kinds))] = np.arange(len(kinds)) % count
    fold = fold_of[units]
    used = range(min(count, len(kinds))) if len(kinds) > 1 else ()
    return [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in used]


def stratified_sample(target: Array, size: int, seed: int = 42, at_least: int = 50) -> Array:
    """Sorted indices of about `size` rows in the classes' proportions, with `at_least` of each that has them."""
    if len(target) <= size:
        return np.arange(len(target))
    _, target = encode(target)
    quotas = np.maximum(np.bincount(target) * size // len(target), at_least)
    return lowest_keys(target, np.random.default_rng(seed).random(len(target)), quotas)


def seen_in_training(values: Array, split: Split) -> Array:
    """For each row left out, whether the training part holds the very same values."""
    train, test = split
    _, identity = np.unique(row_keys(values), return_inverse=True)
    return np.isin(identity[test], identity[train])
