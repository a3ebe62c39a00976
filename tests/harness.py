"""Runs lockstep's real processes, on loopback, and makes the files that they read."""

import contextlib
import csv
import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from bench.idx import idx_bytes

ROOT = Path(__file__).resolve().parent.parent
LOCKSTEP = ROOT / "bazel-bin/cli/lockstep"
IS_CI = "LOCKSTEP_CI" in os.environ

# Seven shards, the last one short; then a batch of three shards, the last with a single sample.
AWKWARD_JOB = {
    "model": {
        "layers": [
            {"conv2d": {"out_channels": 16, "kernel_size": 3, "padding": 1}},
            "batch_norm",
            "relu",
            {"conv2d": {"out_channels": 32, "kernel_size": 3}},
            "relu",
            {"max_pool2d": {"kernel_size": 2}},
            {"dropout": {"p": 0.25}},
            "flatten",
            {"linear": {"out_features": 24}},
            "batch_norm",
            "relu",
            {"linear": {"out_features": 10}},
        ]
    },
    "data": {"synthetic": {"shape": [3, 10, 10], "classes": 10, "samples": 229}},
    "optimizer": {"kind": "adamw", "lr": 0.003},
    "batch_size": 53,
    "shard_size": 8,
    "eval": {"batch_size": 13},
    "epochs": 2,
    "device": "cpu",
}
THREE_CLASSES = {
    "model": {"layers": ["flatten", {"linear": {"out_features": 3}}]},
    "data": {"synthetic": {"shape": [1, 4, 4], "classes": 3, "samples": 60}},
}
FOR_EVER = ("--set", "epochs=1000000", "--set", "eval.every_epochs=1000000")
PAIR = ("--set", "workers={min: 2, max: 2}")


def result(summary):
    """What the guarantee covers."""
    return summary["weights_sha256"], summary["train_loss"], summary["eval"], summary["steps"]


def write_job(path, **changes):
    Path(path).write_text(yaml.safe_dump(AWKWARD_JOB | changes, sort_keys=False))
    return str(path)


def write_idx(folder, train, test=None):
    """Each split is (images, labels)."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for split, (images, labels) in (("train", train), ("t10k", test or train)):
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            data = gzip.compress(idx_bytes(np.asarray(array, np.uint8)), 1)
            (Path(folder) / f"{split}-{name}-ubyte.gz").write_bytes(data)
    return str(folder)


def random_split(samples, size=10, seed=0):
    random = np.random.default_rng(seed)
    return random.integers(256, size=(samples, size, size)), random.integers(10, size=samples)


def run(*arguments, code=0, timeout=300, via=()):
    """`via` is a command that runs the rest, as on another machine."""
    done = subprocess.run(
        [*via, LOCKSTEP, *map(str, arguments)], capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode in np.atleast_1d(code), done.stderr
    return done


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def refusal(*arguments, code=2):
    """The one line that a refused command prints."""
    done = run(*arguments, code=code, timeout=60)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line


def curves(*arguments):
    return list(csv.DictReader(run("curves", *arguments).stdout.splitlines()))


def fetch(place, **options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(f"http://{place}", **options), timeout=30) as response:
        return response.read().decode()


def write_credentials(*flags):
    """Into secrets/. The commands that follow are the admin's."""
    run("credentials", "secrets", *flags)
    os.environ["LOCKSTEP_CREDENTIALS"] = str(Path("secrets/admin.json").absolute())


@contextlib.contextmanager
def background():
    """Gives a function that starts a process. Those that still run at the end are killed."""
    started = []

    def start(*command, **options):
        started.append(subprocess.Popen(list(map(str, command)), text=True, **options))
        return started[-1]

    try:
        yield start
    finally:
        for process in reversed(started):
            if process.poll() is None:
                for pid in (*descendants(process.pid), process.pid):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            process.wait(timeout=60)
            for pipe in filter(None, (process.stdout, process.stderr)):
                pipe.close()


def in_ci(cases, *names):
    """Parameters of which all but the named are left to `--full`, since each takes seconds."""
    return [
        pytest.param(it, marks=[] if getattr(it, "__name__", it) in names else pytest.mark.full)
        for it in cases
    ]


def lacks(what, is_expected):
    """Skips the test, unless this is .ci/run and the machine should have had it."""
    (pytest.fail if is_expected and IS_CI else pytest.skip)(f"needs {what}")


def program(name):
    """One that ./dev installs, or unpacks on Debian."""
    return shutil.which(name) or lacks(f"{name} on PATH", Path("/etc/debian_version").exists())


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert asked < deadline, "timed out"
        # A condition that starts a process would otherwise take a core from what it waits for.
        time.sleep(min(max(0.02, 1.5 * (time.monotonic() - asked)), 0.2))


@contextlib.contextmanager
def closed_port():
    """An address on loopback that refuses connections, and that nobody else can take."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def _proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def is_running(pid):
    return _proc(pid, "stat").rpartition(") ")[2][:1] not in ("", "Z", "X")


def descendants(pid):
    """The subcommand of each process below `pid`, by process id."""
    found = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        if _proc(entry, "stat").rpartition(") ")[2].split()[1:2] == [str(pid)]:
            found[int(entry)] = "".join(_proc(entry, "cmdline").split("\0")[1:2])
            found |= descendants(entry)
    return found


class Service:
    def __init__(self, role, *arguments, via=()):
        self.role = role
        command = [*via, LOCKSTEP, role, "--json", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        announced = json.loads(self.process.stdout.readline())
        self.address, self.http = announced["address"], announced["http"]
        self.token = announced.get("url", "").partition("token=")[2]
        self.metadata = [("authorization", f"Bearer {self.token}")]

    def metrics(self):
        """Each sample's value, by its name and then the values of its labels."""
        families = text_string_to_metric_families(fetch(f"{self.http}/metrics"))
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    def trainer(self):
        return wait_until(lambda: next(iter(descendants(self.process.pid)), None))

    def signal_all(self, how):
        """As if it happened to the whole machine."""
        for pid in (*descendants(self.process.pid), self.process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.communicate(timeout=60)
        return self.process.returncode


class Cluster:
    def __init__(self, *flags, listen="127.0.0.1:0", http=":0", via=()):
        self.services = []
        self.flags = flags
        self.http = http
        self.via = via
        self.start_coordinator(listen)

    def start_coordinator(self, listen):
        flags = ("--listen", listen, "--http", self.http, "--state", "state", *self.flags)
        self.coordinator = Service("coordinator", *flags, via=self.via)
        self.services.append(self.coordinator)
        os.environ["LOCKSTEP_COORDINATOR"] = self.coordinator.address

    def add(self, role, *flags, via=()):
        node = Service(role, "--threads", 1, *flags, via=via)
        self.services.append(node)
        wait_until(
            lambda: node.address in [n["address"] for n in run_json("workers", via=self.via)]
        )
        return node

    def alive(self, role):
        return [s for s in self.services if s.role == role and s.process.poll() is None]

    def close(self):
        for service in self.services:
            if service.process.returncode is None:
                service.stop(signal.SIGKILL)


def status_when(job, condition, via=()):
    def reached():
        summary = run_json("status", job, via=via)
        if condition(summary):
            return summary
        assert summary["state"] not in ("FAILED", "SUCCEEDED"), summary.get("error") or summary
        return None

    return wait_until(reached)


def gets_further(job, via=(), **wanted):
    """Waits for the summary to have these values, and then for the job to take steps."""
    steps = status_when(job, lambda summary: summary.items() >= wanted.items(), via)["steps"]
    return status_when(job, lambda summary: summary["steps"] > steps + 2, via)


def assert_undisturbed_so_far(job, job_file, *flags, via=()):
    """Pauses an endless job, and compares its weights with a lone worker's after as many steps."""
    steps = run_json("pause", job, via=via)["steps"]
    run("fetch", job, "--out", "so-far", code=1, via=via)
    cut = (*FOR_EVER, "--workers", 1, "--set", f"max_steps={steps}", "--set", "sync={}", *flags)
    resumed = run_json("train", job_file, *cut, "--resume", "so-far")
    assert resumed["resumed_from_step"] == steps > 0
    assert result(resumed) == result(run_json("train", job_file, *cut))
