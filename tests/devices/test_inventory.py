"""Who is who, and whom each talks to."""

import json

import pytest

from peewit.capture.files import CaptureFiles
from peewit.devices import identity
from peewit.devices.device import MAX_NAMED_PEERS, Device
from peewit.devices.roles import GENERAL_PURPOSE_SITES
from support import dns
from support.announcements import dhcp
from support.holdings import sizes_of
from support.traffic import (
    GATEWAY,
    GATEWAY_MAC,
    START,
    alerts_of,
    arp,
    batches,
    forged,
    in_order,
    mac_of,
    new_pipeline,
    session,
    syn_flood,
    tcp,
    udp,
)

PLUG, CLOUD, MAC = "192.168.1.30", "203.0.113.5", "02:00:00:00:aa:01"
HOUR, DAY = 3600, 86400


def exchange(at, client, server=CLOUD, port=443, mac=None, server_mac=None, size=100):
    macs = mac or mac_of(client), server_mac or mac_of(server)
    return [
        (at, udp(client, 40000, server, port, bytes(size), macs=macs)),
        (at + 0.01, udp(server, port, client, 40000, bytes(20), macs=macs[::-1])),
    ]


def every(step, until, make, first=0):
    return in_order(*(make(at) for at in range(first, until, step)))


def changes_of(*parts, pipeline=None, size=20_000, link=1):
    pipeline = pipeline or new_pipeline()
    for frames in batches(in_order(*parts), size, link):
        pipeline.feed(frames)
    pipeline.finish()
    return pipeline.inventory.take_changes()


def who(*parts, **options):
    return sorted((device.macs, device.addresses) for device in changes_of(*parts, **options).devices)


def test_a_device_keeps_its_id_through_leases_privacy_addresses_and_restarts():
    first = new_pipeline()
    ipv6 = [exchange(10 + n, f"2001:db8:1::{n}a", f"2001:db8:f{n}::1", mac=MAC) for n in range(5)]
    [device] = changes_of(
        exchange(0, PLUG, mac=MAC), *ipv6, exchange(20, "192.168.1.77", mac=MAC), pipeline=first
    ).devices
    assert device.addresses[:3] == ["192.168.1.77", PLUG, "2001:db8:1::4a"]

    second = new_pipeline()
    second.restore(json.loads(json.dumps(first.learned())))
    [again] = changes_of(exchange(100, "192.168.1.78", mac=MAC), pipeline=second).devices
    assert (again.id, again.first_seen, again.addresses[0]) == (device.id, device.first_seen, "192.168.1.78")


def test_two_vlans_with_one_subnet_stay_apart():
    def tagged(vlan, records):
        return [(at, frame[:12] + b"\x81\0" + vlan.to_bytes(2) + frame[12:]) for at, frame in records]

    devices = changes_of(tagged(10, exchange(0, PLUG)), tagged(20, exchange(1, PLUG, mac=MAC))).devices
    assert sorted((device.vlan, device.addresses) for device in devices) == [(10, [PLUG]), (20, [PLUG])]


@pytest.mark.parametrize("size", [1, 20_000])
def test_hosts_behind_a_gateway_are_not_the_gateway(size):
    routed = [exchange(n, f"10.0.5.{n % 4 + 1}", PLUG) for n in range(12)]
    devices = changes_of(*routed, exchange(20, PLUG, GATEWAY, 53), size=size).devices
    assert sorted((device.macs, device.addresses, device.roles) for device in devices) == [
        *(([], [f"10.0.5.{n}"], []) for n in (1, 2, 3, 4)),
        ([GATEWAY_MAC], [GATEWAY], ["gateway"]),
        ([mac_of(PLUG)], [PLUG], []),
    ]


@pytest.mark.parametrize("size", [1, 20_000])
def test_a_hub_that_routes_ipv6_alone_keeps_its_ipv4_address_also_after_a_restart(size):
    thread = [exchange(5 + n, "fd00:1::7", "2001:db8:f::1", mac=MAC, server_mac=mac_of(PLUG)) for n in range(4)]
    first, second = new_pipeline(), new_pipeline()
    expected = [([mac_of(PLUG)], [PLUG], []), ([MAC], ["fd00:1::7"], [])]
    devices = changes_of(exchange(0, PLUG), *thread, exchange(20, PLUG), pipeline=first, size=size).devices
    assert sorted((one.macs, one.addresses, one.roles) for one in devices) == expected
    second.restore(json.loads(json.dumps(first.learned())))
    [again] = changes_of(exchange(100, PLUG), pipeline=second).devices
    assert (again.macs, again.addresses, again.roles) == expected[0]
    assert second.inventory.is_gateway(int(mac_of(PLUG).replace(":", ""), 16), 0)


def test_the_router_of_a_network_without_ipv4_is_its_gateway():
    visits = [exchange(n, "fd00:1::7", "2001:db8:f::1", mac=MAC, server_mac=GATEWAY_MAC) for n in range(4)]
    devices = changes_of(*visits, exchange(9, "fd00:1::7", "fd00:1::1", mac=MAC, server_mac=GATEWAY_MAC)).devices
    assert {device.macs[0]: device.roles for device in devices} == {MAC: [], GATEWAY_MAC: ["gateway"]}


@pytest.mark.parametrize("size", [1, 20_000])
def test_a_device_that_was_met_over_ipv6_gets_its_first_ipv4_address_from_arp(size):
    claims = [(5, arp(1, PLUG, GATEWAY, MAC)), (7, arp(2, GATEWAY, "192.168.1.9", MAC))]
    assert who(exchange(0, "fd00:1::7", "2001:db8:f::1", mac=MAC), claims, size=size) == [([MAC], [PLUG, "fd00:1::7"])]


@pytest.mark.parametrize(("days_between", "known"), [(0, 3), (20, 1)])
def test_a_device_is_forgotten_only_when_the_packets_own_dates_are_a_month_on(monkeypatch, days_between, known):
    monkeypatch.setattr("peewit.flows.buffer.ROUND_ROWS", 20)
    pipeline = new_pipeline()
    for number, days in enumerate([20, 20, 40 if days_between else 20]):
        start, address = number * days_between * DAY, f"192.168.1.{30 + number}"
        for frames in batches(in_order(*(exchange(start + at, address) for at in range(0, days * DAY, 3 * HOUR)))):
            pipeline.feed(frames)
    pipeline.finish()
    assert len(pipeline.inventory.devices) == known


def test_leaked_and_forged_packets_make_neither_gateways_nor_devices():
    leaks = [(n, tcp(f"172.17.0.{n}", 40000, CLOUD, 443, "R", macs=(mac_of(PLUG), GATEWAY_MAC))) for n in range(2, 9)]
    flood = syn_flood(10, forged, PLUG, 5000)
    [device] = changes_of(exchange(0, PLUG), exchange(1, PLUG), exchange(2, PLUG), leaks, flood).devices
    assert (device.addresses, device.roles) == ([PLUG], [])


def test_a_forgers_claim_does_not_give_it_the_address():
    claims = [(2 + n, arp(2, GATEWAY, "192.168.1.9", mac_of(PLUG))) for n in range(5)]
    assert who(exchange(0, PLUG), claims) == [([mac_of(PLUG)], [PLUG])]


def test_without_macs_each_address_is_a_device():
    records = [(at, frame[14:]) for at, frame in in_order(exchange(0, PLUG), exchange(1, "192.168.1.31"))]
    assert who(records, link=101) == [([], [PLUG]), ([], ["192.168.1.31"])]


@pytest.mark.parametrize(("times", "roles"), [(1, []), (6, ["resolver"])])
def test_a_role_takes_repeated_evidence(times, roles):
    devices = changes_of(*(exchange(n, PLUG, "192.168.1.53", 53) for n in range(times))).devices
    [server] = [device for device in devices if device.addresses == ["192.168.1.53"]]
    assert (server.roles, server.services) == (roles, [("udp", 53)])


def test_a_plug_is_fixed_function_once_learned_and_a_laptop_general_purpose():
    sites = [exchange(n, "192.168.1.40", f"45.{n}.0.1") for n in range(GENERAL_PURPOSE_SITES)]
    time_servers = every(600, DAY, lambda at: exchange(at + 5, PLUG, f"46.{at // 600}.0.1", 123))
    roles = {device.addresses[0]: device.roles for device in changes_of(*sites, time_servers).devices}
    assert roles == {PLUG: ["fixed-function"], "192.168.1.40": ["general-purpose"]}


@pytest.mark.parametrize("size", [1, 20_000])
def test_contacts_are_named_by_dns_tls_or_http_and_else_by_address(size):
    request = b"GET / HTTP/1.1\r\nHost: fw.vendor.co.uk:80\r\n\r\n"
    contacts = changes_of(
        dns.look_up(0, PLUG, GATEWAY, "a.b.cloud.example", dns.address(CLOUD)),
        exchange(1, PLUG, CLOUD, 5684),
        exchange(2, PLUG, CLOUD, 5684),
        session(3, PLUG, 40001, "203.0.113.6", 443, hello := dns.client_hello(b"x.tls.example"), b"ok"),
        session(4, PLUG, 40002, "203.0.113.7", 80, request),
        exchange(5, PLUG, "203.0.113.8", 123),
        [(6, tcp(PLUG, 40003, "203.0.113.9", 443, "S"))],
        size=size,
    ).contacts
    assert sorted((one.address, one.name, one.port, one.bytes_sent) for one in contacts if one.port != 53) == [
        (CLOUD, "cloud.example", 5684, 200),
        ("203.0.113.6", "tls.example", 443, len(hello)),
        ("203.0.113.7", "vendor.co.uk", 80, len(request)),
        ("203.0.113.8", None, 123, 100),
    ]


def test_answers_whose_questions_were_missed_count_to_the_servers_port():
    answers = [(9 + n, udp(CLOUD, 123, PLUG, 45000 + n, bytes(48))) for n in range(3)]
    [contact] = changes_of(exchange(0, PLUG, CLOUD, 123), answers).contacts
    assert contact.port == 123


def test_traffic_is_summed_by_the_hour():
    traffic = changes_of(every(600, 3 * HOUR, lambda at: exchange(at, PLUG))).traffic
    assert [sum(column) for column in list(zip(*traffic, strict=True))[2:]] == [1800, 360, 36]
    assert {record.hour % (HOUR * 10**9) for record in traffic} == {0} and len(traffic) in (3, 4)


def test_new_devices_and_contacts_are_events_only_after_learning():
    def visit(at, domain, address):
        return in_order(dns.look_up(at, PLUG, GATEWAY, domain, dns.address(address)), exchange(at + 1, PLUG, address))

    usual = every(HOUR, 30 * HOUR, lambda at: visit(at, "cloud.example", CLOUD))
    early = exchange(2 * HOUR, "192.168.1.41"), visit(2 * HOUR + 9, "early.example", "203.0.113.6")
    late = dhcp(25 * HOUR, "192.168.1.42", "guest"), exchange(25 * HOUR + 2, "192.168.1.42")
    visits = [visit(hour * HOUR + 9, "late.example", "203.0.113.7") for hour in (26, 27)]
    pipeline = new_pipeline()
    assert alerts_of(in_order(usual, *early, *late, *visits), 50, pipeline) == []
    assert [
        (event.kind, event.device.name, event.contact and event.contact.name) for event in pipeline.take_events()
    ] == [
        ("new_device", "guest", None),
        ("new_contact", None, "late.example"),
    ]


@pytest.mark.parametrize("size", [300, 20_000])
def test_endless_new_devices_push_out_no_known_one_and_first_comers_get_the_room(size):
    comers = [f"192.168.{9 + n // 250}.{1 + n % 250}" for n in range(identity.MAX_DEVICES + 50)]
    noise = (exchange(60 + n, address) for n, address in enumerate(comers))
    assert [addresses for _, addresses in who(exchange(0, PLUG), *noise, size=size)] == [
        [address] for address in [PLUG, *comers[: identity.MAX_DEVICES - 1]]
    ]


@pytest.mark.parametrize("size", [7, 20_000])
@pytest.mark.parametrize("restarts", [False, True])
def test_on_a_quiet_network_too_passers_by_make_room_for_a_new_device(size, restarts):
    passers = [exchange(n, f"192.168.{9 + n // 250}.{1 + n % 250}") for n in range(identity.MAX_DEVICES)]
    waiting = every(HOUR, 11 * HOUR if restarts else 15 * HOUR, lambda at: exchange(at, PLUG), first=HOUR)
    pipeline = new_pipeline()
    devices = changes_of(*passers, waiting, pipeline=pipeline, size=size).devices
    if restarts:
        learned, pipeline = json.loads(json.dumps(pipeline.learned())), new_pipeline()
        pipeline.restore(learned)
        devices = changes_of(exchange(11 * HOUR, PLUG), pipeline=pipeline).devices
    assert [one.first_seen - START for one in devices if one.addresses == [PLUG]] == [
        (11 if restarts else 13) * HOUR * 10**9
    ]
    assert len(pipeline.inventory.devices) == identity.MAX_DEVICES * 2 // 3 + 1


def test_a_pool_of_servers_does_not_push_out_a_rarely_used_domains_address():
    device = Device(1, 1, 0, 0, 0)
    for number in range(500):
        device.note_named_peer(number, "pool.example" if number else "maker.example", number)
    assert {0, 499} <= device.named_peers.keys() and len(device.named_peers) <= MAX_NAMED_PEERS


def test_a_subnets_broadcast_address_is_no_contact():
    shout = (5, udp(PLUG, 9999, "192.168.1.255", 9999, b"hello", macs=(mac_of(PLUG), "ff:ff:ff:ff:ff:ff")))
    assert [contact.address for contact in changes_of(exchange(0, PLUG), [shout]).contacts] == [CLOUD]


def test_half_a_year_of_changing_macs_and_addresses_leaves_memory_flat(monkeypatch):
    monkeypatch.setattr("peewit.flows.buffer.ROUND_ROWS", 40)
    pipeline, entries = new_pipeline(), []
    for month in range(6):
        visits = (
            exchange(n * HOUR, f"10.0.{n // 250}.{1 + n % 250}", f"45.{n % 250}.{month}.1", mac=f"06:00:00:00:{n:04x}")
            for n in range(month * 720, (month + 1) * 720)
        )
        sizes = []  # tables fill and are cleared by turns, so each month's largest counts
        for frames in batches(in_order(*visits), 96):
            pipeline.feed(frames)
            sizes.append(sum(sizes_of(pipeline)))
        newest = max(pipeline.inventory.take_changes().devices, key=lambda device: device.first_seen)
        assert newest.macs[0].replace(":", "").endswith(f"{(month + 1) * 720 - 2:04x}")  # there is always room
        pipeline.take_events()
        entries.append(max(sizes))
    assert max(entries[3:]) < 1.1 * max(entries[:3])


@pytest.mark.parametrize(
    ("name", "mac", "domain"),
    [
        ("Wemo_SmartPlug", "24:f5:a2:ff:ad:97", "xbcs.net"),
        ("tp-link_SmartPlug", "0c:80:63:65:64:de", "tplinkcloud.com"),
    ],
)
def test_a_real_devices_weeks_show_it_once_with_its_cloud(shared, name, mac, domain):
    pipeline = new_pipeline()
    for frames in CaptureFiles([shared / f"more-captures/history/stevens-lsif/{name}.pcap.xz"]):
        pipeline.feed(frames)
    pipeline.finish()
    changes = pipeline.inventory.take_changes()
    [device] = [one for one in changes.devices if one.macs == [mac]]
    assert [one for one in changes.devices if device.addresses[0] in one.addresses] == [device]
    assert domain in {contact.name for contact in changes.contacts if contact.device == device.id}
    assert device.roles == ["fixed-function"]
