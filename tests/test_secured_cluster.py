"""Follows docs/tutorial-cluster.md, on machines that share nothing but a network."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from bench.machines import HUB_ADDRESS
from tests.harness import descendants, program, random_split, wait_until, write_idx
from tests.manual import Reader, blocks, page
from tests.s3 import ACCESS_KEY, REGION, SECRET_KEY

TUTORIAL = page("tutorial-cluster").replace("YOUR_KEY", ACCESS_KEY)
TUTORIAL = TUTORIAL.replace("YOUR_SECRET", SECRET_KEY)
NODES = "node1", "node2", "node3"


@pytest.fixture
def store(network, start, monkeypatch):
    """MinIO on the hub, with the bucket `team`, and the remote `store` for rclone."""
    server = {"ROOT_USER": ACCESS_KEY, "ROOT_PASSWORD": SECRET_KEY, "SITE_REGION": REGION}
    server |= {"BROWSER": "off", "UPDATE": "off"}
    variables = {"HOME": str(Path.cwd()), "PATH": os.environ["PATH"]}
    start(
        *network.hub,
        *(program("minio"), "server", "--quiet", "--address", f"{HUB_ADDRESS}:9000", "objects"),
        env=variables | {f"MINIO_{name}": it for name, it in server.items()},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    remote = {"TYPE": "s3", "PROVIDER": "Minio", "ENDPOINT": f"http://{HUB_ADDRESS}:9000"}
    remote |= {"ACCESS_KEY_ID": ACCESS_KEY, "SECRET_ACCESS_KEY": SECRET_KEY, "REGION": REGION}
    for name, value in remote.items():
        monkeypatch.setenv(f"RCLONE_CONFIG_STORE_{name}", value)
    monkeypatch.setenv("RCLONE_CONFIG", os.devnull)
    make = [*network.hub, program("rclone"), "mkdir", "--low-level-retries=1", "store:team"]
    wait_until(lambda: subprocess.run(make, capture_output=True, timeout=60).returncode == 0)


class Site:
    """The tutorial's machines, each with a reader at it. Only `head` sees the test's files."""

    def __init__(self, network, start):
        self.readers, self.numbers = {}, {}
        for name in ("head", *NODES):
            self.numbers[name], via = network.add_machine(shares_files=name == "head")
            self.readers[name] = Reader(start, via + [f"--wdns={Path.cwd()}"] * (name != "head"))
        hosts = f"127.0.0.1 localhost\n{HUB_ADDRESS} store\n"
        hosts += "".join(f"10.77.0.{it} {name}\n" for name, it in self.numbers.items())
        for name, reader in self.readers.items():
            reader.run(f"hostname {name} && cat >hosts && mount --bind hosts /etc/hosts", hosts)

    def type(self, block):
        """On the machine that its first line names."""
        place, *lines = block.replace("\\\n", "").splitlines()
        place = place.removeprefix("# on ")
        printed = ""
        for name in self.readers if place == "every machine" else [place]:
            for line in lines:
                if line.startswith("scp -p "):
                    self._copy(*shlex.split(line)[2:])
                else:
                    printed += self.readers[name].type(line)
        return printed

    def _copy(self, source, target):
        """There is no SSH server."""
        file = Path(source)
        command = f"cat >{file.name} && chmod {file.stat().st_mode & 0o777:o} {file.name}"
        self.readers[target.removesuffix(":")].run(command, file.read_text())


def test_a_cluster_that_loses_a_host_gives_the_weights_of_one_machine(network, start, store):
    site = Site(network, start)
    head, victim = site.readers["head"], site.readers["node3"]
    write_idx("sets/mnist", random_split(2000, size=28), random_split(100, size=28))
    head.variables["LOCKSTEP_DATA_DIR"] = str(Path("sets").absolute())
    Path("job.yaml").write_text(blocks(TUTORIAL, "yaml")[0])
    *set_up, listing, submit, watch, compare = blocks(TUTORIAL, "sh")

    for block in set_up:
        site.type(block)
    assert re.findall(r"(node\d)/\d+", site.type(listing)) == list(NODES)

    # The data set is small, so a slow link keeps the job from ending before the kill.
    network.limit(site.numbers["node3"], victim.via, megabits=20)
    site.type(submit)

    def status():
        return json.loads(head.run("lockstep status 1 --json"))

    wait_until(lambda: (it := status())["workers"] == 3 and it["steps"] > 0)
    (worker,) = victim.services
    for pid in (worker.pid, *descendants(worker.pid)):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    site.type(watch)
    ended = status()
    assert (ended["state"], ended["owner"]) == ("SUCCEEDED", "alice")
    assert (ended["recoveries"], ended["workers"]) == (1, 2)
    assert (sorted(ended["machines"]), ended["transport"]) == (list(NODES), "TLS (network)")

    hashes = re.findall(r"^([0-9a-f]{64})  ", site.type(compare), re.M)
    assert hashes == [ended["weights_sha256"]] * 2
    assert ended["weights_sha256"] in head.run("rclone lsf store:team/artifacts").split()
    for name in ("node1", "node2", "head"):
        site.readers[name].close_terminals()
