"""Ordinary traffic that is heavy: backups, downloads, calls, streams and file sharing."""

import contextlib
import socket
import struct
import time
from functools import partial

from lab import clients, standins
from lab.host import Host, in_thread, wait_all
from lab.packets import SYN
from lab.proof import Logged, Seen
from lab.scenario import Play, Scenario, shell, throttled
from lab.stage import Stage
from lab.standins import filler

heavy = partial(Scenario, where="home")
outward = partial(heavy, sensor="gateway mirror both")
PAYLOAD = "head -c {mb}000000 /dev/zero > backup; "


def _rtp(number: int, size: int) -> bytes:
    return struct.pack("!BBHII", 0x80, 96, number & 0xFFFF, number // 8 * 3000, 0x5EED) + filler(size)


def _send_video(link: socket.socket, to: tuple[str, int], seconds: int, per_frame: int) -> None:
    """Thirty frames a second, each a burst that ends in a short packet, with a larger key frame now and then."""
    number = 0
    for frame in clients.paced(seconds * 30, 30):
        for size in [1188] * (per_frame * (4 if frame % 60 == 0 else 1) - 1) + [100 + frame * 7919 % 1000]:
            link.sendto(_rtp(number := number + 1, size), to)


def _bound(host: Host, address: str, port: int) -> socket.socket:
    link = host.call(clients.udp)
    link.bind((address, port))
    return link


def video_call(stage: Stage) -> None:
    here, there = _bound(stage.actor, "", 50004), _bound(stage.net.internet, stage.cloud, 3478)
    for _ in range(3):
        here.sendto(b"\0\1\0\0\x21\x12\xa4\x42" + filler(12), (stage.cloud, 3478))
    there.settimeout(10)
    caller = there.recvfrom(64)[1]
    up, down = stage.turn((4, 7), (10, 2), (2, 2))

    def speak(link: socket.socket, to: tuple[str, int]) -> None:
        for number in clients.paced(750, 50):
            link.sendto(_rtp(number, 120), to)

    sides = ((here, (stage.cloud, 3478), up), (there, caller, down))
    voices = [in_thread(speak, link, to) for link, to, _ in sides]
    wait_all([*voices, *(in_thread(_send_video, link, to, 15, per_frame) for link, to, per_frame in sides)])


def camera_stream(group: str = "") -> Play:
    def play(stage: Stage) -> None:
        standins.udp_service(stage.target, 5004, lambda _: b"", group)
        seconds, per_frame = stage.turn((14, 14), (9, 32), (20, 4))
        _send_video(_bound(stage.actor, "", 6970), (group or stage.target.ip, 5004), seconds, per_frame)

    return play


def quic_download(stage: Stage) -> None:
    client, server = stage.actor.call(clients.udp), _bound(stage.net.internet, stage.cloud, 443)
    rate, per_ack = stage.turn((1500, 2), (2500, 10))

    def acknowledge() -> None:
        while True:
            for _ in range(per_ack):
                client.recv(2048)
            client.sendto(b"\x41" + filler(34), (stage.cloud, 443))

    for _ in range(2):
        client.sendto(b"\xc3\0\0\0\1" + filler(1245), (stage.cloud, 443))
    server.settimeout(10)
    reader = server.recvfrom(2048)[1]
    in_thread(acknowledge)
    for _ in clients.paced(rate * 5, rate):
        server.sendto(b"\x43" + filler(1249), reader)


def file_sharing(stage: Stage) -> None:
    """A hash-table walk and a swarm, in both of which most peers are gone."""
    net, rng = stage.net, stage.rng
    alive, rate = stage.turn((0.4, 25), (0.2, 12), (0.55, 50))
    ports = [6881, 51413, *rng.sample(range(10000, 65000), 30)]
    greeting = b"\x13BitTorrent protocol" + filler(48)
    for port in ports:
        standins.udp_service(net.internet, port, lambda _: b"d1:rd2:id20:" + filler(270) + b"1:y1:re")
        standins.tcp_service(net.internet, port, standins.answering(greeting + filler(40_000)))

    def peer() -> tuple[str, int]:
        if rng.random() < alive:
            return net.outside(alive=True), rng.choice(ports)
        return net.outside(), rng.choice([6881, *(rng.randrange(1025, 65000) for _ in range(4))])

    def trade(address: tuple[str, int]) -> None:
        with contextlib.suppress(OSError), socket.create_connection(address, 4) as connection:
            connection.sendall(greeting)
            standins.drain(connection)

    table = _bound(stage.actor, "", 51413)
    for number in clients.paced(rate * 25, rate):
        table.sendto(b"d1:ad2:id20:" + filler(60) + b"1:q9:get_peers1:y1:qe", peer())
        if number % 5 == 0:
            stage.actor.start(trade, peer())


def network_file_system(stage: Stage) -> None:
    size, rate = stage.turn((8192, 120), (32768, 25))
    standins.udp_service(stage.target, 2049, lambda call: filler(size if len(call) < 200 else 128))
    with stage.actor.call(clients.udp) as client:
        client.settimeout(0.5)
        for _ in clients.paced(rate * 10, rate):
            client.sendto(filler(stage.turn(140, size)), (stage.target.ip, 2049))
            with contextlib.suppress(TimeoutError):
                client.recv(65535)


def tunnel(stage: Stage) -> None:
    """A WireGuard-like upload: everything in one UDP flow."""
    standins.udp_service(stage.net.internet, 51820, lambda sent: b"\4\0\0\0" + filler(92) if sent[8] % 2 else b"")
    link = _bound(stage.actor, "", 51820)
    for number in clients.paced(6000, 800):
        link.sendto(struct.pack("<IIQ", 4, 9, number) + filler(1400), (stage.cloud, 51820))


def start_iperf(stage: Stage) -> None:
    stage.target.spawn("iperf3 -s", "iperf3")
    time.sleep(2)


def start_sink(stage: Stage) -> None:
    standins.tcp_service(stage.target, 873, standins.drain)
    standins.udp_service(stage.target, 1234, lambda _: b"")


def slow_downlink(stage: Stage) -> None:
    stage.net.internet.run(f"tc qdisc add dev wan root tbf rate {stage.turn(12, 5)}mbit burst 20k latency 100ms")


def data(least: int, protocol: str = "tcp", **ports: int) -> list[Seen]:
    return [Seen(least, protocol, None, ports.get("to"), ports.get("origin"))]


IPERF = "iperf3 --repeating-payload -c {target} -b {mbit}M -t {t} "
SWARM = [Seen(200, "udp", has=b"^d1:ad2", distinct="target"), Seen(50, "tcp", SYN, distinct="target")]

# fmt: off
ROWS = [
    heavy("backup-ssh", "scp", shell(throttled(PAYLOAD + "scp -q backup {user}@{target}:copy"), mb=(8, 4),
          kbit=(20000, 3000)), [Logged(1, "sshd", "Accepted"), *data(100, to=22)], serve="ssh", takes=2),
    heavy("backup-plain", "socat", shell(throttled(PAYLOAD + "socat -t 10 - TCP:{target}:873 < backup"),
          before=start_sink, mb=(14, 5), kbit=(40000, 5000)), data(150, to=873), takes=2),
    heavy("iperf-tcp", "iperf3", shell(IPERF + "{how}", before=start_iperf, mbit=(20, 1, 4), t=(5, 8, 8),
          how=("", "-P 8", "-R")), data(150, to=5201), takes=3),
    heavy("iperf-udp", "iperf3", shell(IPERF + "-u {how}", before=start_iperf, mbit=(30, 1, 8, 2), t=(4, 15, 8, 6),
          how=("", "", "-R", "-l 200")), data(1000, "udp"), takes=4),
    outward("firmware-download", "wget", shell("wget -q --no-check-certificate {scheme}://{cloud}/firmware.bin",
            before=slow_downlink, scheme=("http", "https")), data(2500), takes=2),
    outward("video-call", "python", video_call, [*data(1000, "udp", to=3478), *data(1000, "udp", origin=3478)],
            takes=3),
    heavy("camera-stream", "python", camera_stream(), data(2000, "udp", to=5004), takes=3),
    heavy("camera-multicast", "python", camera_stream("239.255.12.42"), data(2000, "udp", to=5004), takes=2),
    outward("quic-download", "python", quic_download, data(5000, "udp", origin=443), takes=2),
    outward("file-sharing", "python", file_sharing, SWARM, takes=3),
    outward("tunnel-upload", "python", tunnel, data(5000, "udp", to=51820)),
    heavy("nfs-fragments", "python", network_file_system, [Seen(2000, "fragment")], takes=2),
    heavy("ftp-many-files", "wget", shell("wget -q -w {gap} --user {user} --password {password} 'ftp://{target}/page*'",
          gap=(0.02, 0.3)), [Seen(55, "tcp", has=b"^227 ")], serve="ftp", takes=2),
    heavy("backup-sftp", "sftp", shell(PAYLOAD + "echo put backup | sftp -l 9000 -b - {user}@{target}", mb=[6]),
          [Logged(1, "sshd", "Accepted"), *data(100, to=22)], serve="ssh", unseen=True),
    heavy("download-ipv6-curl", "curl", shell("curl -sf --limit-rate 1M -o copy http://[{target6}]/firmware.bin"),
          data(100, origin=80), serve="http", unseen=True),
    heavy("ftp-many-files-curl", "curl",
          shell("curl -sf --rate 8/s -u {user}:{password} 'ftp://{target}/page[0-59].html'"),
          [Seen(55, "tcp", has=b"^229 ")], serve="ftp", unseen=True),
    heavy("television-stream", "dd", shell("for n in $(seq 300); do dd if=/dev/zero bs=1316 count=15; sleep .03; done "
          "> /dev/udp/{target}/1234", before=start_sink), data(3000, "udp", to=1234), unseen=True),
]
# fmt: on
