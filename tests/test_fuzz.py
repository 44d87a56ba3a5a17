"""The start of `fuzz_campaign.py`. Frames and captures have their quick fuzz beside their other tests."""

import random

import pytest

from support.fuzzing import TRIALS


@pytest.mark.parametrize("trial", TRIALS)
def test_spoilt_input_is_refused_or_works(trial):
    for seed in range(40):
        trial(random.Random(seed))
