"""Cuts a recording off from the machine: no interfaces, throwaway accounts, and no process left behind."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from lab import LabError
from lab.host import WORK

UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
# Nothing is inherited, least of all a proxy.
ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": str(WORK),
    "TERM": "dumb",
    "PYTHON": sys.executable,
}
USER, PASSWORD = "pi", "lapwing-42"
_SERVICE_USERS = ("sshd", "ftp", "nobody", "mosquitto", "tcpdump")
_SETUP = f"""
hostname lab
for folder in /run /var/log /var/tmp; do mount -t tmpfs lab $folder; done
mkdir -p {WORK}/home /run/etc /run/overlay /run/sshd /run/empty
mount -t overlay lab -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/overlay /etc
rm -f /etc/resolv.conf
echo "127.0.0.1 localhost lab" > /etc/hosts
printf 'root:*:1::::::\\n{USER}:%s:1::::::\\n' "$(openssl passwd -1 {PASSWORD})" > /etc/shadow
"""


def seal() -> None:
    """Gives this process, started under UNSHARE, its own /etc, /run and logs."""
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise LabError("a recording runs only in namespaces of its own: use `python -m lab record`")
    subprocess.run(["sh", "-ec", _SETUP], check=True)
    accounts = [f"root:x:0:0::{WORK}:/bin/sh", f"{USER}:x:1000:65534::{WORK}/home:/bin/sh"]
    accounts += [f"{name}:x:{900 + n}:65534::/run/empty:/bin/false" for n, name in enumerate(_SERVICE_USERS)]
    Path("/etc/passwd").write_text("\n".join(accounts) + "\n")
    os.chdir(WORK)
