"""The rows of limits.md. In braces stands a constant of `peewit`, or of `peewit_trainer` after `trainer.`."""

import re
from pkgutil import resolve_name

REFUSED = "Refused"
LIMITS = {
    "Captures": [
        ("A pcap packet", "{capture.records:LARGEST_PACKET MB}", "Refused, after the packets before it"),
        ("A pcapng block", "{capture.records:LARGEST_RECORD MB}", "Likewise"),
        ("Interfaces in a pcapng section", "{capture.pcapng:MAX_INTERFACES}", "Likewise"),
        (
            "Decompressed size",
            "{capture.stream:FREE_EXPANSION MB} plus {capture.stream:MAX_EXPANSION} times the compressed size",
            "Likewise",
        ),
        ("Memory to decompress xz", "{capture.stream:XZ_MEMORY MB}, enough for `xz -9`", REFUSED),
        ("Memory to decompress zstd", "128 MB, enough for `zstd --long`", REFUSED),
        ("Live interfaces", "{capture.live:MAX_INTERFACES}", REFUSED),
        ("Frames that wait in the kernel", "{capture.rings:RING_MEMORY MB} for all interfaces", "Counted as `dropped`"),
    ],
    "Packets": [
        ("Link headers and tags on one packet", "Fewer than {decode.link:MAX_WRAPPERS}", "Counted as `undecoded`"),
        ("Tunnels inside one another", "{decode.decoder:MAX_TUNNELS}", "Likewise, and analysed as the last tunnel"),
        ("GRE tunnels remembered", "{decode.tunnels:MAX_GRE_TUNNELS}", "Their UDP may count as the tunnel itself"),
        ("Tags in a TZSP header", "{decode.mirrors:MAX_TZSP_TAGS}", "Counted as `undecoded`"),
        ("Unknown EtherTypes counted one by one", "{decode.unread:MAX_NAMED_TYPES}", "Counted together"),
        ("IPv6 extension headers", "{decode.network:MAX_EXTENSIONS}", "Analysed without ports"),
        ("Frames through Scapy", "{decode.rare:MAX_A_SECOND} a second", "Counted as `undecoded`"),
        ("Bytes read of a payload", "{decode.text:KEPT_BYTES}", "Counted, but not read"),
        (
            "Bytes searched for a TLS server name",
            "{decode.text:KEPT_BYTES}",
            "The server is named by DNS, or by its address",
        ),
    ],
    "Detection": [
        ("Packets judged at once", "About {flows.buffer:ROUND_PACKETS}", "A flood's second is judged in parts"),
        ("Flows in one second", "{flows.grouping:BUSY_WINDOW}", "Similar small flows become a weighted sample"),
        ("Flows remembered", "{flows.table:MAX_FLOWS}", "Unanswered ones are forgotten first"),
        (
            "Devices",
            "{devices.identity:MAX_DEVICES}, and as many behind routers",
            "Further ones wait until one that was seen briefly has been silent for 6 to 18 hours",
        ),
        (
            "Channels followed",
            "{detect.channels.tracking:MAX_CHANNELS}",
            "Those used only once are forgotten first, and each learned device's latest ones last",
        ),
        ("Addresses listed for a device", "{devices.device:MAX_ADDRESSES}", "The oldest is dropped"),
        ("Addresses with a known domain", "{devices.peers:MAX_NAMED_ADDRESSES}", "Unused ones are forgotten first"),
        (
            "Of those, kept over a restart",
            "{devices.device:MAX_NAMED_PEERS} for each device",
            "The domains with the most lose their oldest",
        ),
        ("Device names", "{devices.names:MAX_NAMED}", "Those of hosts that are no device are forgotten"),
        ("Announcements of names", "{protocols.names:MAX_A_SECOND} a second", "Passed over"),
        ("A device's name", "{protocols.names:LONGEST} characters", "Cut; in the configuration, refused"),
        (
            "Look-ups or pings read for tunnels",
            "{detect.tunnels.activity:MAX_MESSAGES} a device and second",
            "Passed over",
        ),
        ("DNS names known as not new", "{detect.tunnels.dns:REMEMBERED_NAMES}", "Those seen once are forgotten first"),
        (
            "Possible tunnels followed",
            "{detect.tunnels.activity:MAX_ACTIVITIES} a kind",
            "The smaller half is dropped",
        ),
        ("Events read of such a tunnel", "{detect.tunnels.activity:MAX_EVENTS} a second", "They stand for the rest"),
        (
            "Open incidents of one behaviour and severity",
            "{incidents.capacity:MAX_OPEN} from outside or from one MAC, {incidents.capacity:MAX_OPEN_INSIDE} inside",
            "Further ones share one, unless far stronger",
        ),
        ("Hosts or ports counted exactly", "{incidents.counts:EXACT_UP_TO} an incident", 'The summary says "about"'),
        ("Flows remembered before a scan or flood is flagged", "{detect.lead_in:MAX_FLOWS}", "Left out of its totals"),
        ("Muted low incidents", "{incidents.mutes:MAX_MUTES}", "The oldest may be reported again"),
    ],
    "MQTT": [
        (
            "Connections followed",
            "{protocols.mqtt.connections:MAX_CONNECTIONS}",
            "Closed, then idle ones are forgotten",
        ),
        ("Bytes of a message that are parsed", "{protocols.mqtt.framing:MAX_READ}", "Skipped"),
        ("Topics of a packet that are matched to writers", "{protocols.mqtt.messages:TOPICS_A_PACKET}", "Only counted"),
        ("Filters of a packet", "{protocols.mqtt.messages:FILTERS_A_PACKET}, and as many wide ones", "Passed over"),
        ("New topics of one address", "{detect.mqtt.commands:NEW_A_SECOND} a second", "Their writers are not checked"),
        (
            "Topics whose writers are known",
            "{detect.mqtt.commands:MAX_TOPICS} to twice that",
            "The idlest are forgotten",
        ),
        (
            "Connections followed outside `mqtt_ports`",
            "{protocols.mqtt.ports:MAX_ELSEWHERE}",
            "The oldest is no longer read as MQTT",
        ),
        ("A client id or topic in an alert", "{detect.mqtt.names:LONGEST_SHOWN} characters", "Cut"),
        ("Client ids watched for fights", "{detect.mqtt.takeovers:MAX_IDS}", "The oldest are forgotten"),
        ("Bytes of a payload that a subscriber reads", "{subscriber.traffic:HEAD}", "Counted, but not read"),
        ("Bytes that tell topics apart", "{subscriber.traffic:LONGEST_TOPIC}", "They count as one topic"),
        ("Topics told apart", "{subscriber.traffic:MAX_TOPICS} a second", "Their messages are only counted"),
        ("Topics known as not new", "{subscriber.topic_stats:MAX_NAMES}", "The idlest are forgotten"),
        ("Topics with a baseline", "{subscriber.baselines:MAX_BASELINES}", "The least used make room"),
        ("Lines of the broker's log", "{subscriber.traffic:MAX_LOG_LINES} a second", "Passed over"),
    ],
    "Files": [
        ("A model", "{detect.model:MAX_MODEL_BYTES MB}", REFUSED),
        ("The configuration", "{config.load:MAX_FILE_BYTES MB}", REFUSED),
        ("A password", "{passwords:MAX_PASSWORD_BYTES} bytes", REFUSED),
        ("Allow rules", "{incidents.settings:MAX_RULES} in the configuration, and as many by `allow`", REFUSED),
        ("A manifest", "{labels.manifest:MAX_FILE_BYTES MB}", REFUSED),
        ("A state file", "{stored:MAX_FILE_BYTES MB}", "Counts as damaged"),
    ],
    "Outputs": [
        ("Alerts that wait on disk", "`spool_limit`", "Updates, then low severities, are discarded and counted"),
        ("Alerts that wait without a disk", "{outputs.spool:MAX_IN_MEMORY}", "Likewise"),
        ("Notification services", "8", REFUSED),
        ("Notices that wait for a service", "{outputs.notify.notifier:MAX_WAITING}", "The least severe are discarded"),
        ("Lines of a digest", "{outputs.notify.notices:MAX_DIGEST_LINES}", "The least severe are only counted"),
        ("Lines that wait for a stuck reader", "{background:MAX_WAITING_BYTES MB}", "New ones are dropped and counted"),
        ("Incidents on the `incidents` topic", "{outputs.mqtt.publisher:MAX_LISTED}", "The least severe are left out"),
        ("A message to the broker", "What the broker takes", "Shortened or held back, and health says so"),
        ("A request to the web view", "{web.server:MAX_REQUEST_BYTES} bytes", REFUSED),
        ("Wrong passwords from one address", "{web.guard:MAX_WRONG_PASSWORDS}", "It is refused for a minute"),
        ("Your names for devices", "{service.names:MAX_NAMES}", REFUSED),
        ("Days in the store", "{store.retention:KEPT_DAYS}", "Deleted"),
        ("Incidents in the store", "{store.retention:MAX_INCIDENTS}", "The oldest of the least severe are deleted"),
        ("Events in the store", "{store.retention:MAX_EVENTS}", "The oldest new contacts are deleted"),
        ("Devices in the store", "{store.retention:MAX_DEVICES}", "The longest silent are deleted"),
        (
            "Contacts in the store",
            "{store.retention:MAX_CONTACTS}, and {store.retention:MAX_CONTACTS_OF_A_DEVICE} of one device",
            "The devices with the most lose their oldest",
        ),
        ("Packets in an evidence file", "{outputs.evidence:MAX_PACKETS}", "Left out"),
        ("Packets remembered for evidence", "{evidence.recorder:MAX_KEPT}", "The oldest are forgotten"),
        (
            "A report",
            "{report.page:MAX_INCIDENTS} incidents and {report.page:MAX_DEVICES} devices",
            "Left out, and the page says so",
        ),
        (
            "`peewit watch`",
            "{watch.state:MAX_SENSORS} sensors and {watch.state:MAX_INCIDENTS} incidents",
            "The oldest are forgotten",
        ),
        ("A message to `peewit watch`", "{watch.feed:LARGEST_MESSAGE MB}", "Passed over"),
    ],
    "Trainer": [
        ("Columns of a table", "{trainer.data.files:MAX_COLUMNS}", REFUSED),
        ("A row", "{trainer.data.files:LONGEST_ROW MB}", REFUSED),
        (
            "Different words in a column",
            "{trainer.data.vocabulary:MAX_WORDS}",
            "It counts as an identifier; as the label, refused",
        ),
        ("Different origins, or values of `--group`", "{trainer.data.table:MAX_GROUPS}", REFUSED),
        (
            "Rows held (`--max-rows`)",
            "{trainer.names:MAX_ROWS}; in `compare`, {trainer.cli.parser:COMPARED_ROWS}",
            "A stratified sample is held",
        ),
        ("A model to evaluate", "{trainer.models.saved:LARGEST_MODEL MB}", REFUSED),
    ],
}


def _value(found: re.Match[str]) -> str:
    name, in_megabytes = found.groups()
    value = resolve_name(f"peewit_{name}" if name.startswith("trainer.") else f"peewit.{name}")
    return f"{value / (1 << 20):,g} MB" if in_megabytes else f"{value:,}"


def rows() -> list[list[str]]:
    return [
        [f"**{part}**" * (number == 0), what, re.sub(r"\{(\S+)( MB)?\}", _value, limit), beyond]
        for part, limits in LIMITS.items()
        for number, (what, limit, beyond) in enumerate(limits)
    ]
