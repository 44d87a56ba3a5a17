"""Directory walking and injection probes in clear HTTP."""

from functools import partial

from lab.proof import Proof, Seen, Sent
from lab.scenario import Scenario, shell, throttled

web = partial(Scenario, category="web", serve="http app")
NAMES = "shuf -n {n} --random-source=/usr/share/dirb/wordlists/big.txt /usr/share/dirb/wordlists/common.txt > words; "
INJECTIONS = "/usr/share/wfuzz/wordlist/Injections/"
SEARCH = "http://{target}:8000/search?q="


def missing(least: int) -> list[Proof]:
    return [Sent(least, "tcp", has=b"^(GET|HEAD) "), Seen(least, "tcp", has=b"^HTTP/1.. 404")]


def probes(least: int) -> list[Proof]:
    return [Sent(least, "tcp", has=rb"(?i)^(GET|POST) .*(%27|'|select|script|%3c|\.\.|%2e|passwd|%3b|%7c)")]


# fmt: off
ROWS = [
    web("walk-dirb", "dirb", shell(NAMES + "dirb http://{target}/ words -S -r -z {ms}", 30, n=(900, 150), ms=(5, 150)),
        missing(100), takes=2),
    web("walk-gobuster", "gobuster", shell(NAMES + "gobuster dir -q -u http://{target}:{port}/ -w words -t {t} "
        "--delay {ms}ms", 30, n=(1500, 400), t=(10, 3), ms=(30, 100), port=(80, 8080)), missing(200), takes=2),
    web("walk-ipv6", "gobuster", shell(NAMES + "gobuster dir -q -u http://[{target6}]/ -w words -x php --delay 100ms",
        30, n=[300]), missing(200)),
    web("walk-wget", "wget", shell(NAMES + "sed 's,^,http://{target}/,' words | wget -q --spider --no-http-keep-alive "
        "-w {gap} -i -", 30, ok=(6, 8), n=[300], gap=[0.06]), missing(100)),
    web("walk-slow", "dirb", shell(NAMES + "dirb http://{target}/ words -S -r -z 2500", 140, n=[55]), missing(40),
        pace="slow"),
    web("walk-cgi", "wfuzz", shell("head -400 /usr/share/wfuzz/wordlist/vulns/cgis.txt > words; "
        "wfuzz -Z -t 4 -s 0.03 -w words http://{target}/FUZZ", 35), missing(100)),
    web("inject-sqlmap", "sqlmap", shell("sqlmap --batch --delay {gap} --level {level} -u '" + SEARCH + "1'", 40,
        gap=(0.03, 0.4), level=(2, 1)), probes(20), takes=2),
    web("inject-sqlmap-form", "sqlmap", shell("sqlmap --batch --delay 0.1 --random-agent --data 'user=a&password=b' "
        "-u http://{target}:8000/login", 40), [Sent(20, "tcp", has=rb"(?i)user=[^&]*(%27|select|%20and)")]),
    web("inject-wfuzz", "wfuzz", shell("wfuzz -Z -t 2 -s {gap} -z file," + INJECTIONS + "{kind}.txt,urlencode " + SEARCH
        + "FUZZ", 35, kind=("SQL", "XSS", "Traversal", "All_attack"), gap=(0.1, 0.4, 0.2, 0.03)), probes(25), takes=4),
    web("walk-ffuf", "ffuf", shell(NAMES + "ffuf -s -w words -t {t} -p 0.1 -u http://{target}/FUZZ", 30, n=(1000, 200),
        t=(15, 1)), missing(150), takes=2, unseen=True),
    web("walk-nmap", "nmap", shell(throttled("nmap -n -Pn -p 80 --script http-enum {target}"), 25, kbit=[300]),
        [Seen(30, "tcp", has=b"HTTP/1.. 404")], unseen=True),
    web("inject-ffuf", "ffuf", shell("head -250 /usr/share/wfuzz/wordlist/vulns/dirTraversal-nix.txt > words; "
        "ffuf -s -w words -t 2 -p 0.1 -u " + SEARCH + "FUZZ", 30), probes(60), unseen=True),
    web("inject-curl", "curl", shell("cat " + INJECTIONS + "XSS.txt " + INJECTIONS + "SQL.txt | while read -r probe; "
        "do "
        "curl -sG --data-urlencode \"q=$probe\" http://{target}:8000/search; sleep .25; done", 25), probes(30),
        takes=2, unseen=True),
]
# fmt: on
