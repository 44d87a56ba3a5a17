"""Two clients with one id: a broker drops the one whenever the other connects."""

from dataclasses import dataclass, field

from peewit.detect.recent import Recent
from peewit.detect.verdict import Host

TAKEOVERS = 3  # a device that changes its address, and changes back, makes two
WITHIN = 600  # seconds
_SETTLED = 3600  # seconds after which an id's holder is its owner
MOST_IDS = 2048


@dataclass(slots=True)
class Claim:
    owner: Host
    holder: Host
    since: int
    rival: Host | None = None  # the last holder that was not the owner
    takeovers: list[int] = field(default_factory=list)
    # On the wire, as keys of flows: the holder's open connection, one that asks for the id, and the last to lose it.
    connection: int | None = None
    challenger: int | None = None
    ousted: int | None = None

    def passes_to(self, host: Host, second: int) -> None:
        if second - self.since >= _SETTLED:
            self.owner, self.rival = self.holder, None
        if host.address != self.owner.address:
            self.rival = host
        self.holder, self.since = host, second

    def is_fought_over(self, second: int) -> bool:
        """Counts one takeover."""
        self.takeovers = [*(at for at in self.takeovers[-99:] if second - at < WITHIN), second]
        return len(self.takeovers) >= TAKEOVERS

    @property
    def thief(self) -> Host:
        return self.rival or self.holder

    def deed(self) -> str:
        return f"fought with another client over its id: {len(self.takeovers)} takeovers"


class Claims(Recent[tuple[int | None, bytes], Claim]):
    """By the broker's address and the id."""

    def __init__(self) -> None:
        super().__init__(MOST_IDS)
