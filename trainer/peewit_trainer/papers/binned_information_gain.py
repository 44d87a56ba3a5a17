"""Ranks NSL-KDD's features by information gain over equal-width bins, attack against normal."""

from peewit.errors import PeewitError
from peewit_trainer.data.known import KDD_COLUMNS
from peewit_trainer.papers.protocol import Figure, Reproduction, Run
from peewit_trainer.select.methods import select

TITLE = (
    "Implementation of Feature Selection using Information Gain Algorithm and Discretization "
    "with NSL-KDD Intrusion Detection System"
)
PUBLISHED = (
    *(3, 4, 29, 33, 34, 12, 38, 39, 25, 26, 23, 32, 31, 41, 2, 27, 28, 40, 36, 24, 30),
    *(35, 37, 8, 1, 19, 10, 22, 15, 17, 14, 18, 16, 11, 13, 5, 7, 6, 9, 21, 20),
)


def reproduce(run: Run) -> Reproduction:
    dataset = run.load_one(r"KDDTrain\+\.", classes="binary").dataset
    if sorted(dataset.features) != sorted(KDD_COLUMNS):
        raise PeewitError("this paper ranks the 41 features of NSL-KDD; give --data its KDDTrain+ file")
    result = Reproduction()
    for bins in range(12, 2, -1):  # min-max scaling moves no value to another equal-width bin
        features = select(dataset, "info-gain", bins=bins).features
        ours = [KDD_COLUMNS.index(name) + 1 for name in features]
        same = sum(one == other for one, other in zip(ours, PUBLISHED, strict=True))
        result.figures.append(Figure(f"places as published, {bins} bins", 41 if bins == 12 else None, same, features))
        if bins == 12:
            result.remarks += [f"paper: {','.join(map(str, PUBLISHED))}", f"ours:  {','.join(map(str, ours))}"]
    return result
