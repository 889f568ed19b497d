"""Hosts in network namespaces, on a switch that the test itself is moved to. Nothing else can be reached."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import pytest


def ip(*arguments):
    subprocess.run(["ip", *map(str, arguments)], check=True)


def enter(namespace):
    """This thread, and so the threads and programs that it starts."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
        raise OSError(ctypes.get_errno(), "setns")


class Host:
    def __init__(self, number):
        self.namespace = f"sluice-{os.getpid()}-{number}"
        self.port = f"port{number}"
        self.address = f"10.77.0.{number}"
        self.launcher = ["ip", "netns", "exec", self.namespace]
        self.launcher_with_cgroups = ["nsenter", f"--net=/run/netns/{self.namespace}"]  # `ip` hides them
        ip("netns", "add", self.namespace)
        ip("-n", self.namespace, "link", "set", "lo", "up")

    def plug_in(self):
        ip("link", "set", self.port, "master", "switch", "up")

    def traffic(self):
        """The bytes that it has sent and received, with their packets' headers."""
        (port,) = json.loads(subprocess.check_output(["ip", "-json", "-stats", "link", "show", self.port]))
        return port["stats64"]["rx"]["bytes"], port["stats64"]["tx"]["bytes"]

    def cut_off(self):
        """Its own link stays up, and its packets vanish."""
        ip("link", "set", self.port, "nomaster")


@pytest.fixture
def new_host():
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    hosts = [Host(1)]

    def add():
        hosts.append(host := Host(len(hosts) + 1))
        ip("link", "add", host.port, "type", "veth", "peer", "name", "eth0", "netns", host.namespace)
        ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
        ip("-n", host.namespace, "link", "set", "eth0", "up")
        host.plug_in()
        return host

    with (
        Path("/proc/thread-self/ns/net").open() as home,
        Path("/run/netns", hosts[0].namespace).open() as switch,
    ):
        enter(switch)
        try:
            ip("link", "add", "switch", "address", "02:00:00:00:00:01", "type", "bridge")
            ip("address", "add", f"{hosts[0].address}/24", "dev", "switch")
            ip("link", "set", "switch", "up")
            yield add
        finally:
            enter(home)
            for host in hosts:
                ip("netns", "delete", host.namespace)


class Cgroup:
    """A new child of this process's memory cgroup."""

    def __init__(self, number):
        groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        version_1 = "memory" in groups
        parent = "/sys/fs/cgroup" + ("/memory" + groups["memory"] if version_1 else groups[""])
        self.folder = Path(parent) / f"sluice-test-{os.getpid()}-{number}"
        self.limit = self.folder / ("memory.limit_in_bytes" if version_1 else "memory.max")
        self.events = self.folder / ("memory.oom_control" if version_1 else "memory.events")
        self.launcher = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.folder / "cgroup.procs")]

    def kills(self):
        return int(dict(map(str.split, self.events.read_text().splitlines()))["oom_kill"])


@pytest.fixture
def new_cgroup():
    groups = []

    def add(limit):
        group = Cgroup(len(groups))
        try:
            group.folder.mkdir()
        except OSError as error:
            pytest.skip(f"cannot make a cgroup: {error}")
        groups.append(group)
        if not group.limit.exists():
            pytest.skip("the memory controller is not delegated")
        group.limit.write_text(str(limit))
        return group

    yield add
    for group in groups:
        group.folder.rmdir()
