"""Machines on one network, made of namespaces. It needs no root, and reaches nothing outside."""

import os
import subprocess
from pathlib import Path

HUB_ADDRESS = "10.77.0.1"


def _hold(*command: str) -> tuple[subprocess.Popen[bytes], list[str]]:
    """A process that keeps namespaces alive, and the command that enters them."""
    process = subprocess.Popen(
        [*command, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    if not process.stdout or not process.stdout.readline():
        process.communicate()
        raise OSError("cannot create namespaces")
    return process, ["nsenter", f"--target={process.pid}", "--preserve-credentials", "-U", "-n"]


def _shell(via: list[str], script: str) -> None:
    subprocess.run([*via, "sh", "-ec", script], check=True, timeout=30)


class Network:
    """The hub has the switch."""

    def __init__(self) -> None:
        hub, self.hub = _hold("unshare", "--user", "--net")
        self.holders = [hub]
        # As --map-root-user does, but root keeps setgroups, which Slurm calls.
        if os.getuid() != 0:
            Path(f"/proc/{hub.pid}/setgroups").write_text("deny")
        Path(f"/proc/{hub.pid}/uid_map").write_text(f"0 {os.getuid()} 1")
        Path(f"/proc/{hub.pid}/gid_map").write_text(f"0 {os.getgid()} 1")
        _shell(
            self.hub,
            "ip link set lo up; ip link add name switch type bridge; ip link set switch up;"
            f"ip address add {HUB_ADDRESS}/24 dev switch",
        )

    def add_machine(self, shares_files: bool = False) -> tuple[int, list[str]]:
        """Returns its number and the command that runs another there.

        Its host name resolves to 127.0.1.1. It sees the current folder only if it shares files.
        """
        number = len(self.holders) + 1
        holder, via = _hold(*self.hub, "unshare", "--net", "--mount", "--uts", "--ipc")
        self.holders.append(holder)
        via += ["--mount", "--uts", "--ipc"]
        _shell(
            self.hub,
            f"ip link add name port{number} type veth peer name eth0 netns {holder.pid};"
            f"ip link set port{number} master switch up",
        )
        _shell(
            via,
            f"ip link set lo up; ip link set eth0 up; ip address add 10.77.0.{number}/24 dev eth0;"
            "hostname 127.0.1.1",
        )
        if shares_files:
            return number, [*via, f"--wdns={Path.cwd()}"]
        _shell(via, f"mount -t tmpfs own '{Path.cwd()}'; mkdir '{os.environ['TMPDIR']}'")
        return number, via

    def unplug(self, number: int) -> None:
        _shell(self.hub, f"ip link set port{number} nomaster")

    def plug_in(self, number: int) -> None:
        _shell(self.hub, f"ip link set port{number} master switch")

    def limit(self, number: int, via: list[str], megabits: int) -> None:
        """Slows a machine's link, each way."""
        bucket = f"root tbf rate {megabits}mbit burst 256kb latency 50ms"
        _shell(via, f"tc qdisc replace dev eth0 {bucket}")
        _shell(self.hub, f"tc qdisc replace dev port{number} {bucket}")

    def close(self) -> None:
        for holder in self.holders:
            holder.communicate(timeout=30)
