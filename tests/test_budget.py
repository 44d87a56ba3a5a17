import re
import subprocess
import sys

import pytest

from peewit.budget import CODE_IN_USE, Budget, Usage, process_meter
from peewit.errors import PeewitError
from peewit.governor import MAX_LEVEL, SMALLEST_BATCH, WHOLE_ROUNDS, MemoryGovernor
from support.command import peewit
from support.traffic import alerts_of, capture_file, forged, in_order, new_pipeline, syn_flood


class Machine:
    """A process on a simulated clock."""

    def __init__(self, max_memory=128, max_cpu=50, at_start=75.0, **options):
        self.usage = Usage(clock=0.0, cpu=1.0, memory=at_start)
        self.levels = []
        self.history = []
        self.governor = MemoryGovernor()
        self.budget = Budget(max_memory, max_cpu, self.governor, lambda: self.usage, **options)

    def work(self, seconds, load, memory=75.0):
        """Wants this share of a core, in batches of 20 ms."""
        end = self.usage.clock + seconds
        while self.usage.clock < end:
            self.usage = Usage(self.usage.clock + 0.02, self.usage.cpu + 0.02 * load, memory)
            self.usage = self.usage._replace(clock=self.usage.clock + self.budget.update())
            self.history.append(self.usage)
            if self.governor.level != (self.levels or [0])[-1]:
                self.levels.append(self.governor.level)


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
        from peewit.process import unmap_startup_code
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


@pytest.mark.parametrize("at_start", [70, 85, 100])
def test_the_usual_budget_starts_at_level_0_whatever_the_options_have_loaded(at_start):
    machine = Machine(at_start=at_start)
    machine.work(30, load=0.01, memory=at_start)
    assert (machine.levels, machine.governor.batch == SMALLEST_BATCH) == ([], at_start > 80)


def test_a_replay_turns_to_small_batches_when_memory_runs_short_and_sheds_nothing():
    machine = Machine(max_cpu=1000, max_level=0)
    machine.governor.rounds = 10
    machine.work(5, load=1, memory=116)
    assert machine.governor.batch == WHOLE_ROUNDS
    machine.work(5, load=1, memory=127)
    assert (machine.levels, machine.governor.batch) == ([], SMALLEST_BATCH)


@pytest.mark.parametrize(("code", "shrinks"), [(CODE_IN_USE, False), (CODE_IN_USE - 6, True)])
def test_room_is_kept_for_the_code_that_a_first_attack_will_bring_in(code, shrinks):
    machine = Machine(max_cpu=1000, max_level=0)
    machine.governor.rounds, machine.usage = 10, machine.usage._replace(memory=118, code=code)
    machine.budget.update()
    assert (machine.governor.batch < WHOLE_ROUNDS) == shrinks


def test_small_batches_change_no_alert():
    records, sparing = in_order(syn_flood(0, forged, "192.168.1.20", 20_000, 9000)), new_pipeline()
    sparing.memory.batch = SMALLEST_BATCH
    assert alerts_of(records, pipeline=sparing) == alerts_of(records) != []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_library_leaves_its_callers_process_alone(tmp_path):
    script = """if True:
        import sqlite3, ssl, sys, peewit, psutil
        def resident():
            areas = psutil.Process().memory_maps()
            return sum(area.rss for area in areas if "ssl" in area.path or "sqlite" in area.path)
        before = resident()
        assert list(peewit.replay(sys.argv[1]))
        print(resident() >= before > 0, "peewit.process" in sys.modules)"""
    capture = capture_file(tmp_path / "flood.pcap", syn_flood(0, forged, "192.168.1.20", 20_000, 9000))
    assert subprocess.check_output([sys.executable, "-c", script, capture]).split() == [b"True", b"False"]


def test_batches_shrink_sooner_in_the_first_rounds():
    machine = Machine(max_cpu=1000, max_level=0)
    machine.work(5, load=1, memory=116)
    assert machine.governor.batch < WHOLE_ROUNDS
