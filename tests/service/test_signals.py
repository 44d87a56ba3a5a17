import subprocess
import sys


def test_a_signal_just_before_a_blocking_read_still_stops_it():
    script = """if True:
        import ctypes, operator, os
        from functools import partial
        from peewit.service.signals import Signals
        # No Python code runs between the two calls, so the handler has not run when the read begins.
        calls = map(operator.call, [partial(ctypes.CDLL(None).kill, os.getpid(), 15), partial(os.read, 0, 1)])
        assert list(Signals().until_stopped(map(list, [calls]))) == []"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as process:
        assert process.wait(30) == 0
