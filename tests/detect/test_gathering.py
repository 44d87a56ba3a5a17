from collections import Counter

from peewit.addresses import parse_address
from peewit.detect.classifier import Classifier
from peewit.detect.gathering import MAX_SUBJECTS
from peewit.detect.model import load_model
from peewit.detect.settings import DetectionSettings
from peewit.devices.inventory import Inventory
from peewit.features.extractor import FeatureExtractor
from peewit.intake import Intake
from support.traffic import batches, forged, in_order, syn_flood, tcp

VICTIM = "192.168.1.20"


def detections_of(*parts):
    model, windows = load_model("default"), Intake(DetectionSettings()).windows
    classifier, features, inventory = Classifier(model), FeatureExtractor(model.columns), Inventory()
    return [
        detection
        for window in windows(batches(in_order(*parts)))
        for detection in classifier.judge(window, features.update(window.flows), inventory)
    ]


def scan(second, source, ports):
    return [(second + 0.1, tcp(source, 40000, VICTIM, port, "S")) for port in ports]


def addresses(side):
    return {host.address: packets for host, packets in side.packets.items()}


def test_each_scanner_gets_a_detection_in_each_second_the_largest_first():
    small, large = "192.168.1.50", "192.168.1.51"
    detections = detections_of(
        scan(0, small, range(1, 31)), scan(0, large, range(101, 141)), scan(1, small, [99, 98, 98])
    )
    small, large, victim = map(parse_address, (small, large, VICTIM))
    assert [
        (v.second - detections[0].second, v.subject, addresses(v.source), addresses(v.target)) for v in detections
    ] == [
        (0, large, {large: 40}, {victim: 40}),
        (0, small, {small: 30}, {victim: 30}),
        (1, small, {small: 3}, {victim: 3}),
    ]
    assert [detection.ports for detection in detections] == [
        Counter(range(101, 109)),
        Counter(range(1, 9)),
        {98: 2, 99: 1},
    ]


def test_the_smallest_of_too_many_scanners_share_a_detection():
    scanners = [f"192.168.2.{number}" for number in range(MAX_SUBJECTS + 3)]
    scans = [
        [(0.1, tcp(source, 40000, f"192.168.3.{number}", port, "S")) for port in range(1, 31 + number)]
        for number, source in enumerate(scanners)
    ]
    rest, *named = detections_of(*scans)  # together they are the largest
    assert [detection.subject for detection in named] == [parse_address(source) for source in scanners[:2:-1]]
    assert rest.subject is None
    assert addresses(rest.source) == {parse_address(scanners[number]): 30 + number for number in range(3)}


def test_a_few_of_a_floods_sources_stand_for_them_all():
    [detection] = detections_of(syn_flood(0, forged, VICTIM, 3000, 6000))
    source = detection.source
    assert (detection.kind, detection.subject, source.packets.total()) == ("dos", parse_address(VICTIM), 3000)
    assert len(source.packets) <= 64
    assert len(source.unlisted) == 3000 * 8
