"""Information gain picks nested subsets, and cross-validated naive Bayes picks among them."""

from dataclasses import dataclass

from peewit_trainer.data.dataset import Dataset
from peewit_trainer.models.fit import fit_model
from peewit_trainer.models.saved import in_codes_of
from peewit_trainer.papers.protocol import Figure, Reproduction, Run, cross_validate
from peewit_trainer.recipe import judge
from peewit_trainer.select.methods import select

TITLE = (
    "Hybrid Feature Selection Method Based on a Naïve Bayes Algorithm that Enhances the Learning Speed "
    "while Maintaining a Similar Error Rate in Cyber ISR"
)


@dataclass
class Published:
    file: str  # a pattern for its name
    kept: int | None = None
    hybrid: float | None = None
    every_column: float | None = None
    label: str | None = None


# Table 2: ten-fold cross-validation.
TABLES = {
    "KDD Cup 99": Published(r"kddcup\.data_10_percent", 3, 97.9, 92.2),
    "Adult": Published(r"adult\.data", 7, 83.7, 83.4, label="15"),
    "Connect-4": Published(r"(pmlb_)?connect.4\.(tsv|csv|arff)", 35, 72.3, 72.1),
    "Dermatology": Published(r"dermatology\.arff", 21, 97.8, 97.5),
    "CMC": Published(r"cmc\.arff", 3, 55.5, 49.3),
    "Chess": Published(r"kr.vs.kp\.arff", 3, 90.4, 87.9),
    "Soybean": Published(r"soybean\.arff", 34, 90.9, 90.6),
    "Statlog": Published(r"(pmlb_)?satimage\.(tsv|csv|arff)", 31, 79.6, 79.5),
}
KDD_TEST = {"hybrid": 90.5, "all columns": 86.4}  # Table 3


def reproduce(run: Run) -> Reproduction:
    result = Reproduction()
    for name, published in TABLES.items():
        if not (path := run.find(published.file)):
            continue
        rest = run.find(r"adult\.test", beside=True) if name == "Adult" else None  # the paper's 48,842 rows are both
        dataset = run.load([path, rest] if rest else [path], label=published.label or run.label).dataset
        if name == "Connect-4":  # its three states of a square are numbered in this copy, but are no quantities
            dataset.categories = {column: ["0", "1", "2"] for column in dataset.features} | dataset.categories
        chosen = _cross_validate(run, name, published, dataset, result)
        if name == "KDD Cup 99":
            _test_on_corrected(run, dataset, chosen, result)
    if not result.figures:
        _cross_validate(run, run.paths[0].name, Published(""), run.load(run.paths).dataset, result)
        result.remarks.append(
            "This is none of the paper's tables, by its file name, so it has no figure to stand beside."
        )
    result.remarks.append("As in the paper, the folds that score a subset are those that chose it, which flatters it.")
    return result


def _cross_validate(run: Run, name: str, published: Published, dataset: Dataset, result: Reproduction) -> list[str]:
    selection = select(dataset, "hybrid", seed=run.seed)
    chosen = selection.features
    result.figures.append(Figure(f"{name}: features kept", published.kept, len(chosen), chosen))
    for what, paper, features in (
        ("hybrid", published.hybrid, chosen),
        ("all columns", published.every_column, dataset.features),
    ):
        metrics = cross_validate(dataset.columns(features), "nb", run.seed, transforms=[])
        result.figures.append(run.figure(f"{name}: {what}, 10 folds", paper, metrics, features))
    if name == "KDD Cup 99":
        result.figures.append(Figure(f"{name}: seconds to select", 106, selection.seconds))
    return chosen


def _test_on_corrected(run: Run, train: Dataset, chosen: list[str], result: Reproduction) -> None:
    if not (path := run.find("corrected", beside=True)):
        result.remarks.append("KDD Cup 99's test set, `corrected`, was not found beside its training set.")
        return
    test = in_codes_of(train.categories, run.load([path], only=train.features).dataset, train.features)
    for what, features in (("hybrid", chosen), ("all columns", train.features)):
        metrics = judge(fit_model(train.columns(features), "nb", transforms=[]), test)
        result.figures.append(run.figure(f"KDD Cup 99: {what}, test set", KDD_TEST[what], metrics, features))
