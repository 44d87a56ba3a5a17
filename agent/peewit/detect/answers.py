"""Finds forged answers: a second machine that answers a DNS or DHCP request, and differently."""

from dataclasses import dataclass

import numpy as np

from peewit.addresses import address_text
from peewit.columns import SECOND
from peewit.decode import marks as mark
from peewit.detect.direct import forgery, recipient, sender
from peewit.detect.network import Network
from peewit.detect.recent import Recent
from peewit.detect.verdict import Finding, Host, Verdict
from peewit.features.extractor import Step
from peewit.features.tables import NEVER, LastSeen
from peewit.keys import key_of

ANSWER_WAIT = 5  # seconds
_MOST_SERVERS = 256


class DnsCheck:
    def __init__(self) -> None:
        self._queries = LastSeen(4096, ANSWER_WAIT, values=1)
        self._answers = LastSeen(4096, ANSWER_WAIT, values=2)
        self.tables = [self._queries.table, self._answers.table]

    def judge(self, step: Step) -> list[Verdict]:
        at = np.flatnonzero(step.packets.marks & (mark.DNS_QUERY | mark.DNS_ANSWER) != 0)
        if not len(at):
            return []
        packets = step.packets
        tokens, seconds = packets.token.take(at), packets.clock.take(at) // SECOND
        exchanges = key_of(packets.flow.take(at), tokens >> np.uint64(32))
        answers = packets.marks.take(at) & mark.DNS_ANSWER != 0
        # What comes before an exchange's first answer is its query, which tells whose answer is the true one.
        _, asked = self._queries.swap(exchanges, seconds, packets.dst_mac.take(at) * ~answers)
        at, tokens, seconds, exchanges, asked = (column[answers] for column in (at, tokens, seconds, exchanges, asked))
        macs = packets.src_mac.take(at)
        unasked = (asked != 0) & (asked != macs)
        when, first_token, first_mac = self._answers.swap(exchanges, seconds, tokens, macs << np.uint64(1) | unasked)
        first_mac, first_unasked = first_mac >> np.uint64(1), first_mac & np.uint64(1) != 0
        clashes = np.flatnonzero((when != NEVER) & (first_token != tokens) & (first_mac != macs))
        _, one_a_second = np.unique(key_of(macs[clashes], seconds[clashes].view(np.uint64)), return_index=True)
        verdicts = []
        for clash in np.sort(clashes[one_a_second]).tolist():
            packet = int(at[clash])
            forger = Host(None, int(first_mac[clash] if first_unasked[clash] else macs[clash]))
            deed = f"forged DNS answers in the name of {address_text(sender(step, packet).address or 0)}"
            finding = Finding("answers_to_one_query", 2, 1)
            verdicts.append(forgery(step, packet, "dns", forger, recipient(step, packet), deed, finding))
        return verdicts


@dataclass(slots=True)
class _Server:
    host: Host
    since: int
    settings: int  # a digest of the router and name servers that it hands out


class DhcpCheck:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._servers: Recent[int, _Server] = Recent(_MOST_SERVERS)
        self._offers: Recent[tuple[int, int], tuple[int, int]] = Recent(1024)  # by request: who answered it, and when

    def is_server(self, mac: int, second: int) -> bool:
        return mac in self._servers and self._servers[mac].since <= second

    def judge(self, step: Step) -> list[Verdict]:
        packets, verdicts = step.packets, []
        for packet in np.flatnonzero(packets.marks & mark.DHCP_OFFER != 0).tolist():
            host, second = sender(step, packet), int(packets.clock[packet]) // SECOND
            known = self._servers.get(host.mac)
            server = _Server(host, known.since if known else second, int(packets.ack[packet]))
            request = int(packets.vlan[packet]), int(packets.token[packet])
            first_mac, when = self._offers.get(request, (host.mac, second))
            self._offers[request], self._servers[host.mac] = (host.mac, second), server
            first = self._servers.get(first_mac, server)
            # Two servers that hand out the same settings are a redundant pair. Settings cut off count as different.
            if first is server or second - when > ANSWER_WAIT or first.settings == server.settings != 0:
                continue
            # The true server is the gateway, or else the older one, or else the slower: a forger has to win the race.
            forger, true = sorted((first, server), key=lambda one: (self._network.routes(one.host, second), -one.since))
            address = None if forger.host.address == true.host.address else forger.host.address
            deed = f"handed out addresses beside the DHCP server {address_text(true.host.address or 0)}"
            finding = Finding("dhcp_servers", 2, 1)
            verdicts.append(forgery(step, packet, "dhcp", Host(address, forger.host.mac), true.host, deed, finding))
        return verdicts
