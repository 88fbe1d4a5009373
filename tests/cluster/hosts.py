"""Two hosts on one machine: network namespaces with names of their own, joined by a veth pair and nothing else."""

import json
import os
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cluster.rig import run

ADDRESSES = {"alpha": "10.77.0.1", "beta": "10.77.0.2"}
INTERFACE = "wire"

# It takes ssh's arguments, so that mpiexec can start ranks with it. `ip netns exec` keeps the mount private.
SHELL = """\
#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec "{prefix}$host" unshare --uts \\
    sh -c 'hostname "$1" && mount --bind "$2" /etc/hosts && exec sh -c "$3"' sh "$host" "{folder}/hosts" "$*"
"""


@dataclass(frozen=True)
class Hosts:
    shell: Path
    """`shell HOST COMMAND` runs a shell command on that host."""
    prefix: str

    def bytes_sent(self):
        """By each host, since it was made."""
        links = (run("ip", "-n", self.prefix + host, "-json", "-s", "link", "show", INTERFACE) for host in ADDRESSES)
        return [json.loads(link.stdout)[0]["stats64"]["tx"]["bytes"] for link in links]


@contextmanager
def two_hosts(folder):
    hosts = Hosts(folder / "shell", f"hpcxai-{os.getpid()}-")
    names = {"localhost": "127.0.0.1", **ADDRESSES}
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
    hosts.shell.write_text(SHELL.format(prefix=hosts.prefix, folder=folder))
    hosts.shell.chmod(0o755)
    first, second = spaces = [hosts.prefix + host for host in ADDRESSES]
    with ExitStack() as stack:
        for space in spaces:
            run("ip", "netns", "add", space)
            stack.callback(_remove, space)
        run("ip", "-n", first, "link", "add", INTERFACE, "type", "veth", "peer", "name", INTERFACE, "netns", second)
        for space, address in zip(spaces, ADDRESSES.values(), strict=True):
            run("ip", "-n", space, "address", "add", f"{address}/24", "dev", INTERFACE)
            for interface in ("lo", INTERFACE):
                run("ip", "-n", space, "link", "set", interface, "up")
        yield hosts


def _remove(space):
    # After a failed test, ranks may be left there.
    if left := run("ip", "netns", "pids", space).stdout.split():
        run("sh", "-c", 'kill -KILL "$@"', "sh", *left, check=False)
    run("ip", "netns", "delete", space)
