"""What the direct checks share."""

from peewit.addresses import whole
from peewit.columns import SECOND
from peewit.detect.verdict import CERTAIN, Finding, Host, Kind, Side, Verdict
from peewit.features.extractor import Step

# Such checks see facts, but a fact can have an innocent cause: a misconfigured device forges as an attacker does.
CONFIDENCE = 0.95
AT_ONCE = 12_288  # packets, for the sake of memory


def sender(step: Step, packet: int) -> Host:
    packets = step.packets
    return Host(whole(packets.src_high.item(packet), packets.src_low.item(packet)), packets.src_mac.item(packet))


def recipient(step: Step, packet: int) -> Host:
    packets = step.packets
    return Host(whole(packets.dst_high.item(packet), packets.dst_low.item(packet)), packets.dst_mac.item(packet))


def forgery(step: Step, packet: int, detector: str, forger: Host, victim: Host, deed: str, finding: Finding) -> Verdict:
    """The verdict that this packet shows a forgery."""
    return fact(step, packet, "spoofing", detector, forger.mac, (forger, victim), deed, finding)


def fact(
    step: Step,
    packet: int,
    kind: Kind,
    detector: str,
    subject: object,
    ends: tuple[Host, Host],
    deed: str,
    finding: Finding,
) -> Verdict:
    """The verdict that this packet shows an attack by the first of these hosts on the second."""
    time, clock = step.packets.time.item(packet), step.packets.clock.item(packet)
    return Verdict(
        second=clock // SECOND,
        time=step.end_of(clock // SECOND) + time - clock,
        first_seen=time,
        last_seen=time,
        kind=kind,
        detector=detector,
        subject=subject,
        source=Side.of(ends[0]),
        target=Side.of(ends[1]),
        packets=1,
        protocol=detector,
        support=CERTAIN,
        confidence=CONFIDENCE,
        findings=lambda: [finding],
        deed=deed,
    )
