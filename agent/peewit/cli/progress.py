"""A progress bar on standard error, where that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(total: int | None, *, raw_output: bool) -> Iterator[Callable[[int, str], None]]:
    """Gives a function that takes how much is done, and a note to show beside the bar.

    With `raw_output` the command writes standard output without rich, and would tear a bar on the same terminal.
    """
    if not sys.stderr.isatty() or (raw_output and sys.stdout.isatty()):
        yield lambda done, note: None
        return
    from rich import get_console
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn())
    console = get_console() if sys.stdout.isatty() else Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, note: bar.update(task, completed=done, description=note)
