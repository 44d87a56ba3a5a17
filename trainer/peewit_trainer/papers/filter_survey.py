"""The survey runs nothing itself. Its Table 8 gathers other papers' results, which stand here beside ours."""

from peewit_trainer.models.fit import fit_model
from peewit_trainer.models.saved import in_codes_of
from peewit_trainer.papers.protocol import Reproduction, Run, parts
from peewit_trainer.recipe import judge
from peewit_trainer.select.methods import STREAMING, select

TITLE = "A Survey on Feature Selection Techniques Based on Filtering Methods for Cyber Attack Detection"

# Table 8: who, our method for theirs, features, our model for theirs, accuracy.
KDD_99 = (
    ("Li 2006", "chi2", 6, "dt", 99.82),
    ("Nguyen 2010", "cfs", 12, "dt", 99.41),
    ("Nguyen 2010", "cfs", 12, "nb", 98.82),
    ("Kushwaha 2017", "mutual-info-knn", 5, "dt", 99.91),
    ("Mohammadi 2018", "mmifs", 10, "dt", 94.31),
    ("Wang 2019", "ecofs", 9, "dt", 99.85),
)
NSL_KDD = (
    ("Eid 2013", "pearson", 17, "dt", 99.1),
    ("Wahba 2015", "cfs", 13, "nb", 99.3),
    ("Shahbaz 2016", "cfs", 4, "dt", 86.1),
    ("Ullah 2017", "info-gain", 6, "dt", 99.9),
    ("Mohammadi 2018", "mmifs", 10, "dt", 98.31),
    ("Wang 2019", "ecofs", 10, "dt", 98.64),
)
TABLES = {
    "NSL-KDD": (r"KDDTrain\+", r"KDDTest\+\.txt", NSL_KDD),
    "KDD Cup 99": (r"kddcup\.data", "corrected", KDD_99),
}


def reproduce(run: Run) -> Reproduction:
    result = Reproduction()
    for name, (training, testing, studies) in TABLES.items():
        if path := run.find(training):
            dataset = run.load([path]).dataset
            train, test = parts(dataset, run.seed)
            other = run.find(testing, beside=True)
            published = other and run.load(
                [other], only=dataset.features, classes="grouped" if len(set(train.labels)) > 2 else "binary"
            )
            for who, method, k, model, accuracy in studies:
                features = select(train, method, k, seed=run.seed).features
                fitted = fit_model(train.columns(features), model, seed=run.seed)
                result.figures.append(
                    run.figure(f"{name}, {who}: {method} {k}, {model}", accuracy, judge(fitted, test), features)
                )
                if published:
                    unseen = in_codes_of(dataset.categories, published.dataset, dataset.features)
                    result.figures.append(
                        run.figure("    on the published test set", None, judge(fitted, unseen), features)
                    )
    if not result.figures:
        train, test = parts(run.load(run.paths).dataset, run.seed)
        for method in STREAMING:
            features = select(train, method, 10, seed=run.seed).features
            metrics = judge(fit_model(train.columns(features), "dt", seed=run.seed), test)
            result.figures.append(run.figure(f"{method} 10, dt", None, metrics, features))
        result.remarks.append(
            "This is neither NSL-KDD nor KDD Cup 99, by its file name, so every filter ran with ten features."
        )
    result.remarks.append(
        "Expect no match: the survey states no protocol. Ours is a 70/30 split, with a tree in place of C4.5, "
        "maximum entropy and the SVMs, and naive Bayes on MDL bins without boosting."
    )
    return result
