"""What River has learned of one device."""

import math
from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt
from river import stats

PERIOD = 600  # seconds of traffic in one summary
LEARNING = 20 * 3600 // PERIOD  # periods that the sensor must have watched a device for
_WEEK = 7 * 86400 // PERIOD
_FADING = 0.01  # a period's weight in the usual values: they follow drift over about a day
MOST_PLACES = 64  # a device that talks to more has no habits to speak of: it is a phone or a computer


class SavedHabits(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    age: NonNegativeInt
    active: NonNegativeInt
    idle: NonNegativeInt
    places: list[int]
    usual: dict[str, float]
    peaks: dict[str, tuple[NonNegativeFloat, NonNegativeFloat]]


@dataclass
class Habits:
    age: int = 0  # periods watched since it first appeared
    active: int = 0  # periods learned from
    idle: int = 0  # periods since it last sent anything
    places: dict[int, None] = field(default_factory=dict)  # outside networks that it has sent to, oldest first
    _usual: dict[str, stats.EWMean] = field(default_factory=dict)
    _peaks: dict[str, tuple[stats.Max, float]] = field(default_factory=dict)  # this week's, and the week's before

    @property
    def is_known(self) -> bool:
        return self.age >= LEARNING

    def usual(self, name: str) -> float | None:
        return self._usual[name].get() if name in self._usual else None

    def peak(self, name: str) -> float:
        return max(self._peaks[name][0].get(), self._peaks[name][1]) if name in self._peaks else 0

    def learn(self, figures: dict[str, float], peaks: dict[str, float], places: list[int]) -> None:
        self.active += 1
        for name, value in figures.items():
            if name not in self._usual:
                self._usual[name] = stats.EWMean(_FADING)
            self._usual[name].update(value)
        for name, value in peaks.items():
            if name not in self._peaks:
                self._peaks[name] = stats.Max(), 0
            self._peaks[name][0].update(value)
        for place in places:
            self.places.pop(place, None)
            self.places[place] = None
        while len(self.places) > MOST_PLACES:
            del self.places[next(iter(self.places))]

    def grow_older(self, periods: int) -> None:
        if (self.age + periods) // _WEEK > self.age // _WEEK:
            self._peaks = {name: (stats.Max(), _or_zero(week.get())) for name, (week, _) in self._peaks.items()}
        self.age += periods
        self.idle += periods

    def saved(self) -> SavedHabits:
        usual = {name: mean.get() for name, mean in self._usual.items()}
        peaks = {name: (_or_zero(week.get()), before) for name, (week, before) in self._peaks.items()}
        return SavedHabits(
            age=self.age, active=self.active, idle=self.idle, places=list(self.places), usual=usual, peaks=peaks
        )

    @classmethod
    def restored(cls, saved: SavedHabits) -> Self:
        habits = cls(saved.age, idle=saved.idle)
        habits.learn(saved.usual, {name: week for name, (week, _) in saved.peaks.items()}, saved.places)
        habits._peaks = {name: (week, saved.peaks[name][1]) for name, (week, _) in habits._peaks.items()}
        habits.active = saved.active
        return habits


def _or_zero(peak: float) -> float:
    return peak if math.isfinite(peak) else 0
