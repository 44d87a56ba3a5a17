"""River's running statistics. River is loaded late, as that takes an eighth of a replay too short to learn from."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from river import stats


def fading_mean(weight: float) -> "stats.EWMean":
    from river import stats

    return stats.EWMean(weight)


def maximum() -> "stats.Max":
    from river import stats

    return stats.Max()
