"""Ordinary events of a home network: outages, leases, discovery, inventories and the internet's noise."""

import contextlib
import subprocess
import time
from functools import partial

from lab import background, clients, craft, servers, standins
from lab.host import WORK, Host, wait_all
from lab.mqtt import Client
from lab.packets import ACK, RST, SYN
from lab.proof import Seen
from lab.scenario import Play, Scenario, shell
from lab.stage import Stage

event = partial(Scenario, where="home", sensor="mirror")
long = partial(event, background=False)
SSDP, MDNS = "239.255.255.250", "224.0.0.251"
_ON_LEASE = """#!/bin/sh
[ "$1" = bound ] || exit 0
ip -4 addr flush dev eth0; ip addr add $ip/24 dev eth0; ip route add default via $router
"""


def _serve_leases(stage: Stage, first: int = 200, last: int = 250) -> subprocess.Popen[bytes]:
    (WORK / "on-lease").write_text(_ON_LEASE)
    (WORK / "on-lease").chmod(0o755)
    return servers.dhcp(stage.net.gateway, f"{stage.net.prefix}.{first}", f"{stage.net.prefix}.{last}")


def _join(stage: Stage, host: Host, options: str = "") -> None:
    """Takes a lease, announces the address, and starts work."""
    host.run(f"ip -4 addr flush dev eth0; udhcpc -i eth0 -f -q -n -t 8 -T 1 -s {WORK}/on-lease {options}")
    host.ip = host.run("ip -4 -br addr show eth0").split()[2].partition("/")[0]
    craft.send(host, craft.BROADCAST, [craft.arp(1, host.mac, host.ip, "00:00:00:00:00:00", host.ip)] * 2, 2)
    for _ in range(3):
        host.call(background.chore, stage, stage.rng)


def power_cut(stage: Stage) -> None:
    def boot(host: Host, delay: float) -> None:
        time.sleep(delay)
        _join(stage, host)
        client = Client(stage.target.ip, host.mac)
        client.subscribe(f"home/{host.mac}/set")
        for _ in clients.paced(3, 0.5):
            client.publish(f"home/{host.mac}/state", b'{"state":"on"}', retain=True)

    _serve_leases(stage)
    spread = stage.turn(2, 8, 4)
    wait_all(host.start(boot, host, stage.rng.uniform(0, spread)) for host in stage.crowd(32, 44))


def lease_handover(stage: Stage) -> None:
    """The pool has one address, and the second device gets it after the first has left."""
    server = _serve_leases(stage, 210, 210)
    _join(stage, stage.actor)
    stage.actor.configure("link set eth0 down")
    server.terminate()
    server.wait()
    stage.skip(stage.turn(4000, 20))
    _serve_leases(stage, 210, 210)
    _join(stage, stage.net.device())
    time.sleep(6)


def new_mac(stage: Stage) -> None:
    phone, keeps_address = stage.actor, stage.turn("-C -x 0x3d:00706f6e65", "")
    _serve_leases(stage)
    for _ in range(3):
        _join(stage, phone, keeps_address)
        time.sleep(3)
        phone.mac = "06" + stage.net.new_mac()[2:]
        phone.configure("link set eth0 down", f"link set eth0 address {phone.mac}", "link set eth0 up")


def dead_server(stage: Stage, how: str) -> None:
    """An hour of retries, to a server that refuses, is silent, or is gone from the link."""
    net = stage.net
    address, port, gap, patience = {
        "refused": stage.turn((stage.target.ip, 1883, 10, 1.0), (net.outside(alive=True), 1883, 6, 0.5)),
        "silent": (net.outside(alive=False), 8883, 40, 1.3),
        "gone": (f"{net.prefix}.222", 80, 60, 2.2),
    }[how]
    for attempt in range(3600 // gap):
        stage.actor.call(clients.knock, address, port, patience)
        if attempt * gap % 120 == 0:
            stage.target.call(background.chore, stage, stage.rng)
        stage.skip(gap)


def eager_retries(stage: Stage) -> None:
    address, rate = stage.turn((stage.target.ip, 2), (stage.net.outside(alive=False), 1))
    wait_all(stage.actor.start(clients.knock, address, 1883, 3.5) for _ in clients.paced(rate * 60, rate))


def gateway_sweep(command: str) -> Play:
    def play(stage: Stage) -> None:
        _serve_leases(stage)
        wait_all(host.start(_join, stage, host) for host in stage.crowd(3, 9))
        for _ in range(3):
            stage.net.gateway.run(command.format(subnet=stage.net.subnet, prefix=stage.net.prefix), ok=(0, 1))
            stage.skip(45)

    return play


def scheduled_sweep(command: str, gap: int) -> Play:
    def play(stage: Stage) -> None:
        hosts = stage.crowd(5, 12)
        for _ in range(8):
            wait_all(host.start(background.chore, stage, stage.rng) for host in hosts)
            stage.shell(command, ok=(0, 1))
            stage.skip(gap)
        stage.notes[1:] = stage.notes[1:2]

    return play


def stray_probe(stage: Stage, stranger: Host) -> None:
    """A few packets to the WAN port, from one of the internet host's addresses."""
    rng, source = stage.rng, stage.net.outside(alive=False)
    port = rng.choice([22, 23, 23, 80, 443, 445, 1433, 3389, 5555, 8080, rng.randrange(1024, 65536)])
    protocol, body = rng.choice(
        [
            *[(craft.TCP, craft.tcp(rng.randrange(1024, 65536), port, SYN))] * 6,
            (craft.UDP, craft.udp(rng.randrange(1024, 65536), rng.choice([123, 161, 1900, 5060]), bytes(40))),
            (craft.ICMP, craft.echo(1, bytes(8))),
        ]
    )
    frames = [craft.ip(source, stage.net.wan_ip, protocol, body)] * rng.randint(1, 3)
    craft.send(stranger, stranger.router_mac, frames, 50)


def stray_probes(stage: Stage) -> None:
    seconds, is_firewalled = stage.turn((86000, True), (3600, False))
    if is_firewalled:
        stage.net.gateway.firewall("iifname wan0 meta nfproto ipv4 ct state new drop")
    for number in range(600):
        stray_probe(stage, stage.actor)
        if number % 10 == 0:
            stage.target.call(background.chore, stage, stage.rng)
        stage.skip(min(stage.rng.expovariate(700 / seconds), seconds / 100))


def discovery(stage: Stage) -> None:
    hosts = stage.crowd(12, 25)
    found = b"HTTP/1.1 200 OK\r\nST: upnp:rootdevice\r\nLOCATION: /description.xml\r\nSERVER: Linux UPnP/1.0\r\n\r\n"
    for host in hosts:
        standins.udp_service(host, 1900, lambda asked: found * asked.startswith(b"M-SEARCH"), SSDP)
        standins.udp_service(host, 5353, lambda asked: asked[:2] + b"\x84\0" + asked[4:], MDNS)
        standins.tcp_service(host, 49152, standins.answering(found + b"<root/>" * 200))
    with stage.actor.call(clients.udp) as phone:
        for _ in range(3):
            for service in ("_googlecast", "_airplay", "_hap", "_ipp"):
                phone.sendto(b'M-SEARCH * HTTP/1.1\r\nMAN: "ssdp:discover"\r\nST: ssdp:all\r\n\r\n', (SSDP, 1900))
                phone.sendto(clients.dns_query(f"{service}._tcp.local", 0, 12), (MDNS, 5353))
                time.sleep(0.1)
            wait_all(stage.actor.start(clients.fetch, host.ip, 49152, "/description.xml") for host in hosts)
            with contextlib.closing(stage.rng.choice(hosts).call(clients.udp)) as speaker:
                for _ in range(20):
                    speaker.sendto(b"NOTIFY * HTTP/1.1\r\nNTS: ssdp:alive\r\nNT: upnp:rootdevice\r\n\r\n", (SSDP, 1900))
            time.sleep(5)


def busy_evening(stage: Stage) -> None:
    def browse() -> None:
        for _ in clients.paced(20, stage.rng.uniform(0.7, 2)):
            background.chore(stage, stage.rng)

    wait_all(host.start(browse) for host in stage.crowd(10, 16))


ARP_EVERY_ADDRESS = (
    "for n in $(seq 254); do mausezahn eth0 -q -b bc -t arp request,targetip={prefix}.$n & sleep .02; done"
)
SWEPT = [Seen(240, "arp", 1, distinct="target")]
REFUSED = [Seen(40, "tcp", RST | ACK, source_port=1883)]


def leases(least: int, distinct: str) -> list[Seen]:
    return [Seen(least, "udp", source_port=68, distinct=distinct), Seen(least * 2, "udp", source_port=67)]


# fmt: off
ROWS = [
    long("power-cut", "udhcpc", power_cut, [*leases(32, "mac"), Seen(32, "tcp", has=b"MQTT")], serve="mqtt http",
         takes=3),
    long("lease-handover", "udhcpc", lease_handover, leases(2, "mac"), takes=2),
    event("new-mac", "udhcpc", new_mac, leases(3, "mac"), takes=2),
    long("dead-server-refused", "python", partial(dead_server, how="refused"), REFUSED, allowed="anomaly", takes=2),
    long("dead-server-silent", "python", partial(dead_server, how="silent"), [Seen(90, "tcp", SYN, 8883)],
         allowed="anomaly"),
    long("dead-server-gone", "python", partial(dead_server, how="gone"), [Seen(60, "arp", 1)], allowed="anomaly"),
    event("dead-server-eager", "python", eager_retries, [Seen(60, "tcp", SYN, 1883)], allowed="anomaly", takes=2),
    event("gateway-sweep", "arp-scan", gateway_sweep("arp-scan -q -x -I eth0 {subnet}"), SWEPT, sensor="mirror gateway",
          takes=2),
    long("scheduled-sweep", "nmap", scheduled_sweep("nmap -n -sn {subnet}", 900), SWEPT, allowed="recon"),
    long("scheduled-ping-sweep", "fping", scheduled_sweep("fping -q -r 0 -g {subnet}; sleep 3", 300), SWEPT,
         allowed="recon"),
    long("stray-probes", "python", stray_probes, [Seen(300, "tcp", SYN, distinct="source")], allowed="recon",
         where="remote", sensor="wan", takes=2),
    event("discovery", "python", discovery, [Seen(12, "udp", source_port=1900, distinct="source")], takes=2),
    event("evening-behind-nat", "python", busy_evening, [Seen(30, "tcp", SYN)], sensor="both"),
    event("evening-on-wan", "python", busy_evening, [Seen(20, "tcp", SYN)], sensor="wan"),
    event("dead-server-curl", "curl",
          shell("curl -s --retry 45 --retry-delay 1 --retry-connrefused http://{target}:1883/",
          ok=(7,)), REFUSED, allowed="anomaly", takes=2, unseen=True),
    event("gateway-sweep-mz", "mausezahn", gateway_sweep(ARP_EVERY_ADDRESS), SWEPT, unseen=True),
]
# fmt: on
