"""What goes on around a flow: what its client has been doing, and what its server has been getting.

Each figure is kept for the rows that it can say something about, and is zero for the others. It is computed when it
is first asked for, which is also when its tallies take in the rows, so a model pays only for what it reads. A count
covers the current period and the one before.

Where a flood's rows are a sample, the counts for a server use the rows' weights. Those for a client do not: the
sample may stand for other clients, and is by itself far above any threshold.
"""

from peewit.features.context.floods import FloodMemory, Floods
from peewit.features.context.scans import ScanMemory, Scans
from peewit.features.context.services import ServiceMemory, Services
from peewit.features.flows import Rows
from peewit.features.tables import Table


class Memory:
    """The tallies behind the context."""

    def __init__(self) -> None:
        self.floods, self.services, self.scans = FloodMemory(), ServiceMemory(), ScanMemory()

    def tables(self) -> list[Table]:
        return [tally.table for memory in vars(self).values() for tally in vars(memory).values()]


class Context(Floods, Services, Scans):
    def __init__(self, rows: Rows, memory: Memory) -> None:
        self.rows = rows
        self._floods, self._services, self._scans = memory.floods, memory.services, memory.scans
