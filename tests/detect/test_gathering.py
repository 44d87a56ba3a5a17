from collections import Counter

from peewit.addresses import parse_address
from peewit.detect.detectors import Detectors
from peewit.detect.gathering import MOST_SUBJECTS
from peewit.detect.model import load_model
from peewit.detect.settings import DetectionSettings
from peewit.intake import Intake
from support.traffic import batches, forged, in_order, syn_flood, tcp

VICTIM = "192.168.1.20"


def verdicts_of(*parts):
    detectors, steps = Detectors(load_model("default"), DetectionSettings()), Intake(DetectionSettings()).steps
    return [verdict for step in steps(batches(in_order(*parts))) for verdict in detectors.classify(step)]


def scan(second, source, ports):
    return [(second + 0.1, tcp(source, 40000, VICTIM, port, "S")) for port in ports]


def addresses(side):
    return {host.address: packets for host, packets in side.packets.items()}


def test_each_scanner_gets_a_verdict_in_each_second_the_largest_first():
    small, large = "192.168.1.50", "192.168.1.51"
    verdicts = verdicts_of(scan(0, small, range(1, 31)), scan(0, large, range(101, 141)), scan(1, small, [99, 98, 98]))
    small, large, victim = map(parse_address, (small, large, VICTIM))
    assert [(v.second - verdicts[0].second, v.subject, addresses(v.source), addresses(v.target)) for v in verdicts] == [
        (0, large, {large: 40}, {victim: 40}),
        (0, small, {small: 30}, {victim: 30}),
        (1, small, {small: 3}, {victim: 3}),
    ]
    assert [verdict.ports for verdict in verdicts] == [Counter(range(101, 109)), Counter(range(1, 9)), {98: 2, 99: 1}]


def test_the_smallest_of_too_many_scanners_share_a_verdict():
    scanners = [f"192.168.2.{number}" for number in range(MOST_SUBJECTS + 3)]
    scans = [
        [(0.1, tcp(source, 40000, f"192.168.3.{number}", port, "S")) for port in range(1, 31 + number)]
        for number, source in enumerate(scanners)
    ]
    *named, rest = verdicts_of(*scans)
    assert [verdict.subject for verdict in named] == [parse_address(source) for source in scanners[:2:-1]]
    assert rest.subject is None
    assert addresses(rest.source) == {parse_address(scanners[number]): 30 + number for number in range(3)}


def test_a_few_of_a_floods_sources_stand_for_them_all():
    [verdict] = verdicts_of(syn_flood(0, forged, VICTIM, 3000, 6000))
    source = verdict.source
    assert (verdict.kind, verdict.subject, source.packets.total()) == ("dos", parse_address(VICTIM), 3000)
    assert len(source.packets) <= 64
    assert sum(source.stands_for.get(host, 1) for host in source.packets) == 3000
