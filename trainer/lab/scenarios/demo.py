"""The demo capture: a minute in a small home, in which three devices misbehave in turn."""

import time

from lab import servers
from lab.packets import SYN
from lab.proof import Seen
from lab.scenario import Scenario
from lab.seal import USER
from lab.stage import Stage


def _minute_at_home(stage: Stage) -> None:
    scanner, guesser, flooder = stage.actors
    storage = stage.bystanders[0]
    servers.ftp(storage)
    time.sleep(6)
    scanner.run(f"nmap -n -Pn -sS --top-ports 500 --max-rate 200 {stage.target.ip}")
    time.sleep(7)
    guesser.run(f"seq -f 'secret%g' 60 > guesses; hydra -I -l {USER} -P guesses -t 4 ftp://{storage.ip}", 20, cut=True)
    time.sleep(6)
    flooder.run(f"hping3 -q -n -S -p 80 -i u1500 -c 2500 {stage.target.ip}")
    time.sleep(7)


DEMO = Scenario(
    "demo",
    "nmap hydra hping3",
    _minute_at_home,
    [Seen(450, "tcp", SYN, distinct="port"), Seen(25, "tcp", has=b"^530 "), Seen(2400, "tcp", SYN, port=80)],
    serve="http mqtt",
    where="home",
    sensor="mirror",
    actors=3,
    wired=True,
    prefix="192.168.1",
)
