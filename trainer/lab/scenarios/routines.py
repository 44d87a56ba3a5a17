"""Ordinary traffic that repeats or fans out: browsing, polling, logins and diagnostics."""

import time
from functools import partial

from lab import clients, standins
from lab.host import WORK, Host, in_thread, wait_all
from lab.packets import SYN
from lab.proof import Logged, Seen
from lab.scenario import Play, Scenario, shell
from lab.seal import PASSWORD
from lab.stage import Stage

routine = partial(Scenario, where="home", serve="http")
outward = partial(routine, sensor="gateway mirror both")
SSH_BY_PASSWORD = "ssh -o PubkeyAuthentication=no {user}@{target} uptime"


def again(command: str, times: int, pause: float | str, **choices: tuple[object, ...]) -> Play:
    return shell(f"for n in $(seq {times}); do {command}; sleep {pause}; done", 0, (0,), None, **choices)


def wide_page(stage: Stage) -> None:
    """Sixty connections at once, to one server or to many, with a few dead links."""
    port, hosts = stage.turn((80, 1), (443, 25), (443, 1), (80, 12))
    addresses = [stage.net.outside(alive=True) for _ in range(hosts)]

    def load(number: int) -> None:
        if hosts > 1:
            clients.look_up(stage.net.gateway.ip, stage.rng)
        path = f"/img/missing{number}.png" if number % 14 == 3 else f"/page{number}.html"
        clients.fetch(addresses[number % hosts], port, path, gap=1.5)

    for _ in range(2):
        wait_all(stage.actor.start(load, number) for number in clients.paced(60, 150))
        time.sleep(3)


def dashboard(stage: Stage) -> None:
    """A page of sixty connections, loaded again and again: several files on each, or the same one on all."""
    files, pause = stage.turn((4, 2), (0, 2.5))

    def load(number: int) -> None:
        paths = [f"/page{(number * files + more) % 60}.html?v={more}" for more in range(files)]
        clients.fetch(stage.target.ip, 80, *paths or ["/"], gap=0.02)

    for _ in range(5):
        wait_all(stage.actor.start(load, number) for number in clients.paced(60, 300))
        time.sleep(pause)


def retry_storm(stage: Stage) -> None:
    """Firmware that reconnects without a pause."""
    stage.actor.call(clients.repeat, 3500, 300, clients.knock, stage.target.ip, 8883)


def uplink_outage(stage: Stage) -> None:
    """A phone tries every service that it knows, and none answers."""
    addresses = [stage.net.outside(alive=False) for _ in range(30)]
    for _ in range(3):
        wait_all(stage.actor.start(clients.knock, addresses[number], 443, 3.5) for number in clients.paced(30, 10))


def stopped_services(stage: Stage) -> None:
    """A monitor goes on polling a host whose containers are down."""
    for _ in range(6):
        wait_all(stage.actor.start(clients.knock, stage.target.ip, port) for port in (80, 1880, 3000, 5432, 8086, 9090))
        stage.skip(20)


def name_bursts(stage: Stage) -> None:
    for _ in range(5):
        burst = clients.paced(stage.rng.randint(40, 130), 250)
        wait_all(stage.actor.start(clients.look_up, stage.net.gateway.ip, stage.rng, (1, 28, 65)[n % 3]) for n in burst)
        time.sleep(stage.rng.uniform(1, 5))


def _watched_hosts(stage: Stage) -> list[Host]:
    hosts = stage.crowd(18, 32)
    for host in hosts:
        standins.tcp_service(host, 22, standins.ssh_banner)
        standins.tcp_service(host, 80, standins.answering(b"HTTP/1.0 200 OK\r\n\r\nok"))
        standins.tcp_service(host, 1883, standins.drain)
        standins.udp_service(host, 161, lambda request: request + standins.filler(30))
    (WORK / "watched").write_text("".join(f"{host.ip}\n" for host in hosts))
    return hosts


def monitor(stage: Stage) -> None:
    hosts = _watched_hosts(stage)
    rate, pause = stage.turn((100, 10), (8, 60), (30, 30))

    def poll(address: str) -> None:
        clients.fetch(address, 80, "/status")
        clients.knock(address, 22)
        clients.knock(address, 1883)
        clients.ask(address, 161, b"\x30\x26\2\1\1\4\6public\xa0\x19" + bytes(25))

    for _ in range(5):
        stage.actor.run("fping -q -f watched", ok=(0, 1))
        wait_all(stage.actor.start(poll, hosts[number].ip) for number in clients.paced(len(hosts), rate))
        stage.skip(pause)


def services_of_one_host(stage: Stage) -> None:
    ports = [21, 22, 80, 443, 1883, 8080, 3000, 5432, 8086, 8123, 9000, 9090, 9100, 32400]
    for port in ports[6:]:
        standins.tcp_service(stage.target, port, standins.drain)
    for _ in range(8):
        wait_all(stage.actor.start(clients.knock, stage.target.ip, port) for port in ports)
        stage.skip(20)


def rest_polling(stage: Stage) -> None:
    rate, is_kept_alive = stage.turn((10, True), (4, False), (20, True))
    paths = [f"/api/device/{number % 12}" for number in range(rate * 25)]
    if is_kept_alive:
        stage.actor.call(lambda: clients.fetch(stage.target.ip, 80, *paths, gap=1 / rate))
    else:
        for number in clients.paced(len(paths), rate):
            stage.actor.call(clients.fetch, stage.target.ip, 80, paths[number])


def telemetry(stage: Stage) -> None:
    def post() -> None:
        address, port, rate = stage.turn((stage.target.ip, 8000, 2), (stage.cloud, 443, 1), (stage.target.ip, 80, 5))
        for number in clients.paced(rate * 35, rate):
            clients.fetch(address, port, "/api/write", body=b"power=%d&volts=230" % (number * 37 % 900))

    stage.actor.call(post)


def modbus_polling(stage: Stage) -> None:
    def poll() -> None:
        for _ in clients.paced(150, 5):
            with clients.connect(stage.target.ip, 502) as meter:
                meter.sendall(b"\0\1\0\0\0\6\1\3\0\0\0\2")
                meter.recv(64)

    standins.tcp_service(stage.target, 502, lambda peer: peer.sendall(peer.recv(64)[:5] + b"\7\1\3\4\0\1\0\2"))
    stage.actor.call(poll)


def telnet_typos(stage: Stage) -> None:
    def type_slowly() -> None:
        with clients.connect(stage.target.ip, 23) as terminal:
            in_thread(standins.drain, terminal)
            for line in ("pi", "lapwing42", "pi", "Lapwing-42", "pi", PASSWORD, "uptime"):
                for key in f"{line}\n":
                    terminal.sendall(key.encode())
                    time.sleep(stage.rng.uniform(0.08, 0.3))
                time.sleep(1)

    stage.actor.call(type_slowly)


def choose_far_host(stage: Stage) -> None:
    """A silent one draws probes up to the last hop."""
    stage.cloud = stage.net.outside(alive=stage.turn(False, True))


def answers(least: int, status: int) -> list[Seen]:
    return [Seen(least, "tcp", has=b"^HTTP/1.. %d" % status)]


def logins(least: int) -> list[Logged]:
    return [Logged(least, "sshd", "Accepted")]


def opened(least: int, distinct: str = "source_port") -> list[Seen]:
    return [Seen(least, "tcp", SYN, distinct=distinct)]


# fmt: off
ROWS = [
    outward("wide-page", "python", wide_page, opened(110), takes=4),
    outward("name-bursts", "python", name_bursts, [Seen(200, "udp", source_port=53)], takes=2),
    routine("dashboard", "python", dashboard, opened(250), takes=2),
    routine("retry-storm", "python", retry_storm, [Seen(3000, "tcp", SYN, 8883)], allowed="anomaly"),
    outward("uplink-outage", "python", uplink_outage, opened(25, "target"), allowed="anomaly"),
    routine("stopped-services", "python", stopped_services, opened(6, "port"), background=False),
    routine("stale-basic-auth", "wget", again("wget -qO- --user {user} --password lapwing "
            "http://{target}/admin || true", 30, 1), answers(50, 401)),
    routine("stale-ftp-password", "wget", again("wget -qO- -t 1 --user {user} --password lapwing "
            "ftp://{target}/index.html || true", 15, 0.5), [Seen(15, "tcp", has=b"^530 ")], serve="ftp"),
    routine("login-form-script", "wget", again("wget -qO- --post-data 'user={user}&password={password}' "
            "http://{target}:8000/login || true", 30, 1), [Seen(30, "tcp", has=b"^POST /login")], serve="app"),
    routine("site-crawl", "wget", shell("wget -q -r -l 30 -w {gap} http://{target}/", ok=(8,), gap=(0.02, 0.3)),
            answers(55, 200), takes=2),
    routine("monitor", "python", monitor, [*opened(18, "target"), Seen(80, "udp", source_port=161)], sensor="mirror",
            background=False, takes=3),
    routine("monitor-one-host", "python", services_of_one_host, opened(14, "port"), serve="http ssh ftp mqtt",
            background=False),
    routine("rest-polling", "python", rest_polling, answers(100, 200), takes=3),
    routine("telemetry", "python", telemetry, opened(35), serve="http app", sensor="mirror", takes=3),
    routine("modbus-polling", "python", modbus_polling, opened(140)),
    routine("basic-auth-polling", "wget", again("wget -qO- --user {user} --password {password} http://{target}/admin",
            40, "{gap}", gap=(1, 0.3)), [*answers(40, 401), *answers(40, 200)], takes=2),
    routine("digest-auth-polling", "wget", again("wget -qO- --user {user} --password {password} "
            "http://{target}:8000/snapshot.jpg", 50, 0.5), [*answers(50, 401), *answers(50, 200)], serve="app"),
    routine("missing-page-polling", "wget", again("wget -qO- http://{target}/favicon.ico || true", 40, 1),
            answers(40, 404)),
    routine("ssh-key-script", "ssh", again("ssh {user}@{target} uptime", 25, "{gap}", gap=(1, 0.1)), logins(25),
            serve="ssh", takes=2),
    routine("ssh-password-script", "sshpass", again("sshpass -p {password} " + SSH_BY_PASSWORD, 22, "{gap}",
            gap=(0.5, 2)), logins(22), serve="ssh", where="home remote", takes=2),
    routine("ssh-typos", "sshpass", shell("for word in lapwing Lapwing-42; do sshpass -p $word " + SSH_BY_PASSWORD
            + " || sleep 3; done; sshpass -p {password} " + SSH_BY_PASSWORD),
            [Logged(2, "sshd", "Failed password"), *logins(1)], serve="ssh"),
    routine("telnet-typos", "python", telnet_typos,
            [Seen(2, "tcp", has=b"Login incorrect"), Seen(1, "tcp", has=b"Welcome\r")], serve="telnet"),
    routine("ftp-script", "wget", again("wget -qO- --user {user} --password {password} ftp://{target}/index.html", 30,
            "{gap}", gap=(1, 0.2)), [Seen(30, "tcp", has=b"^230 ")], serve="ftp", takes=2),
    routine("ping-fast", "ping", shell("ping -q -c 150 -i 0.2 -s {size} {target}", size=(56, 2000)),
            [Seen(140, "icmp", 8)], takes=2),
    routine("ping-large", "ping", shell("ping -q -c 15 -s 40000 {target}"), [Seen(14, "icmp", 8)]),
    outward("traceroute", "traceroute", shell("traceroute -n -w 1 {cloud}; sleep 2; traceroute -n -w 1 -T {cloud}",
            before=choose_far_host), [Seen(6, "udp", distinct="port"), Seen(2, "icmp", 11)], takes=2),
    outward("mtr", "mtr", shell("mtr -n -r -c 25 {cloud}"), [Seen(15, "icmp", 11)], takes=2, unseen=True),
    routine("wide-page-curl", "curl", again("curl -sZ --parallel-immediate --parallel-max 64 "
            "'http://{target}/page[0-63].html'", 2, 5), [*opened(60), *answers(4, 404)], unseen=True),
    routine("digest-auth-curl", "curl", again("curl -sf --digest -u {user}:{password} -o shot "
            "http://{target}:8000/snapshot.jpg", 40, 1), [*answers(40, 401), *answers(40, 200)], serve="app",
            unseen=True),
    routine("telemetry-curl", "curl", again("curl -sfk -d power=$n https://{target}/api/write", 60, 0.5), opened(60),
            unseen=True),
    routine("ftp-typos-curl", "curl", shell("for word in lapwing Lapwing-42 {password}; do "
            "curl -s -u {user}:$word ftp://{target}/ || sleep 4; done"),
            [Seen(2, "tcp", has=b"^530 "), Seen(1, "tcp", has=b"^230 ")], serve="ftp", takes=2, unseen=True),
    routine("sftp-script", "sftp", again("echo ls | sftp -b - {user}@{target}", 20, 1), logins(20), serve="ssh",
            unseen=True),
    routine("monitor-curl", "curl", shell("for n in 1 2 3; do for a in $(cat watched); do ping -c1 -W1 $a || true; "
            "curl -sf http://$a/; : <>/dev/tcp/$a/22; done; sleep 10; done", before=_watched_hosts), opened(18,
            "target"), sensor="mirror", unseen=True),
    outward("name-bursts-dig", "dig", again("seq -f \"host%g.site$n.example\" 80 | dig +short -f -", 4, 3),
            [Seen(300, "udp", source_port=53)], takes=2, unseen=True),
]
# fmt: on
