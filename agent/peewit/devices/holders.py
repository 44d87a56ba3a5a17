"""Grants a role to whoever gives evidence of it again and again. One stray packet must not make a host a gateway."""

from peewit.columns import Column
from peewit.keys import Groups, key_of
from peewit.tables import NEVER, ColumnMap, Distinct, PeriodCounter

NOT_YET = 1 << 38  # in place of the second from which something holds
MAX_HOLDERS = 2048  # of one role


class RoleHolders:
    """Hosts are known here by a number: a MAC, or a device id."""

    def __init__(self, needed: int, within: int, lasts: int, remembered: int = 4096) -> None:
        """The role takes `needed` distinct pieces of evidence in one to two spans of `within` seconds."""
        self._needed, self._lasts = needed, lasts
        self._evidence, self._counts = Distinct(remembered, within), PeriodCounter(2048, within, 2)
        self.tables = [self._evidence.table, self._counts.table]
        self._since = ColumnMap()
        self._renewed: dict[int, int] = {}  # the second; NEVER if that was before a restart
        self._was_restored = False

    def holds(self, host: int, second: int) -> bool:
        return self.since(host) <= second

    def since(self, host: int) -> int:
        return self._since.get(host, NOT_YET)

    def hold(self, hosts: Column, seconds: Column) -> Column:
        return self._since.look_up(hosts, NOT_YET) <= seconds

    def note(self, hosts: Column, seconds: Column, evidence: Column, weights: Column | None = None) -> bool:
        """For rows in time order. Rows of one host with the same `evidence` count once. True if a host got the role."""
        if not len(hosts):
            return False
        keys, amounts = key_of(hosts), self._evidence.amounts(key_of(hosts, evidence), seconds)
        counts = self._counts.add(keys, seconds, *(amounts if weights is None else (one * weights for one in amounts)))
        if not len(at := (Distinct.count(counts) >= self._needed).nonzero()[0]):
            return False
        holders, proven = len(self._since), Groups(keys.take(at))
        first, last = at.take(proven.leaders), at.take(proven.last_rows)
        in_time = first.argsort()
        columns = hosts.take(first), seconds.take(first), seconds.take(last)
        for host, since, latest in zip(*(column.take(in_time).tolist() for column in columns), strict=True):
            if host not in self._since and len(self._since) < MAX_HOLDERS:
                self._since[host] = since
            if host in self._since:
                self._renewed[host] = latest
        return len(self._since) > holders

    def renew(self, hosts: Column, seconds: Column) -> None:
        """Any evidence renews the role of hosts that hold it already, which is much less work than `note`."""
        if len(hosts):
            holders = Groups(key_of(hosts))
            last = holders.last_rows
            self._renewed.update(zip(hosts.take(last).tolist(), seconds.take(last).tolist(), strict=True))

    def grant(self, host: int) -> None:
        """To a host that had the role before a restart."""
        self._since[host] = self._renewed[host] = NEVER
        self._was_restored = True

    def revoke(self, host: int) -> None:
        if self._renewed.pop(host, None) is not None:
            del self._since[host]

    def expire(self, second: int) -> None:
        """Roles lapse without new evidence. When there is no more room, so do those renewed longest ago."""
        if self._was_restored:
            self._renewed = {host: second if when == NEVER else when for host, when in self._renewed.items()}
            self._was_restored = False
        oldest = second - self._lasts
        if len(self._renewed) == MAX_HOLDERS:
            oldest = max(oldest, sorted(self._renewed.values())[MAX_HOLDERS // 4])
        for host in [host for host, when in self._renewed.items() if when <= oldest]:
            self.revoke(host)
