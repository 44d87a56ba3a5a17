import re
import subprocess
import sys

import pytest

from peewit.budget import Budget, Usage, process_meter
from peewit.capture.frames import SMALL_BATCH, sparing
from peewit.errors import PeewitError
from support.capture_files import frames_of
from support.command import peewit

MAX_LEVEL = 3


class Machine:
    """A process on a simulated clock."""

    def __init__(self, max_memory=128, max_cpu=50):
        self.usage = Usage(clock=0.0, cpu=1.0, memory=75.0)
        self.levels = []
        self.history = []
        self.budget = Budget(max_memory, max_cpu, MAX_LEVEL, self.levels.append, lambda: self.usage)

    def work(self, seconds, load, memory=75.0):
        """Wants this share of a core, in batches of 20 ms."""
        end = self.usage.clock + seconds
        while self.usage.clock < end:
            self.usage = Usage(self.usage.clock + 0.02, self.usage.cpu + 0.02 * load, memory)
            self.usage = self.usage._replace(clock=self.usage.clock + self.budget.update())
            self.history.append(self.usage)


def test_within_the_budget_nothing_changes():
    machine = Machine()
    machine.work(60, load=0.45, memory=115)
    assert machine.levels == []
    assert machine.usage.clock == pytest.approx(60, abs=0.05)


def test_no_ten_seconds_go_far_over_the_cpu_budget():
    machine = Machine(max_cpu=10)
    machine.work(100, load=0)
    machine.history.clear()
    machine.work(60, load=1)
    for start in machine.history:
        end = [usage for usage in machine.history if usage.clock <= start.clock + 10][-1]
        assert end.cpu - start.cpu <= 1.15
    assert machine.history[-1].cpu - machine.history[0].cpu > 5.5


@pytest.mark.parametrize(("load", "memory", "cause"), [(1, 75, "CPU"), (0.01, 125, "memory")])
def test_it_steps_down_one_level_at_a_time_and_back_up(load, memory, cause):
    machine = Machine()
    machine.work(20, load, memory)
    assert (machine.levels, machine.budget.cause) == ([1, 2, 3], cause)
    machine.work(25, load=0.01)
    assert machine.budget.level == 0


def test_it_stays_down_while_the_load_would_not_fit_above():
    machine = Machine()
    machine.work(10, load=1)
    machine.work(100, load=0.4)
    assert machine.budget.level == MAX_LEVEL


def test_too_little_memory_is_refused_with_an_amount_that_works():
    with pytest.raises(PeewitError, match="too small") as raised:
        Machine(max_memory=20)
    smallest = int(re.search(r"smallest is (\d+) MB", str(raised.value))[1])
    machine = Machine(max_memory=smallest)
    machine.work(60, load=0)
    assert machine.budget.level == MAX_LEVEL
    with pytest.raises(PeewitError):
        Machine(max_memory=smallest - 3)


def test_the_meter_sees_this_process():
    meter = process_meter()
    before = meter()
    ballast = b"x" * (64 << 20)
    assert meter().memory - before.memory == pytest.approx(len(ballast) >> 20, abs=16)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux needs it")
def test_start_up_code_leaves_memory_and_still_runs():
    script = """if True:
        import numpy, ssl
        from peewit.budget import process_meter
        from peewit.memory import unmap_startup_code
        before = process_meter()().memory
        unmap_startup_code()
        print(before - process_meter()().memory, numpy.arange(5.0) @ numpy.arange(5.0), len(ssl.RAND_bytes(4)))"""
    saved, *results = subprocess.check_output([sys.executable, "-c", script]).split()
    assert float(saved) > 2
    assert results == [b"30.0", b"4"]


def test_check_needs_the_memory_that_run_does(tmp_path):
    def smallest(command):
        options = "--watch-broker", "--broker", "mqtt://127.0.0.1:1", "--state-dir", tmp_path, "--max-memory", "20"
        result = peewit(command, *options)
        return int(re.search(r"smallest is (\d+) MB", result.stdout + result.stderr)[1])

    assert smallest("check") >= smallest("run") - 1


def test_a_replay_goes_on_in_small_batches_once_memory_ran_short():
    frames = frames_of([bytes(60)] * (SMALL_BATCH + 1), 1)
    answers = iter([False, True, False, False])
    sizes = [len(batch) for batch in sparing([frames] * 4, answers.__next__)]
    assert sizes == [SMALL_BATCH + 1] * 2 + [SMALL_BATCH, 1] * 2
