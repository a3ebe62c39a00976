"""Seeded mishaps at random moments. Every run must end with the undisturbed run's bits.

FAULTS=100 ./dev pytest tests/test_faults.py -s is the long form: that many for each method.
"""

import collections
import contextlib
import json
import os
import random
import signal
import time

import pytest

from tests.harness import descendants, result, run, run_json, status_when, write_job

FAULTS = int(os.environ.get("FAULTS", "12"))
SEED = int(os.environ.get("SEED", "1"))
HEARTBEAT_TIMEOUT = 2


class Gremlin:
    def __init__(self, cluster, servers):
        self.cluster = cluster
        self.servers = servers
        self.chance = random.Random(SEED)
        self.job = None
        self.tally = collections.Counter()
        self.deck = []

    def restock(self):
        for role, count in (("worker", 3), ("server", self.servers)):
            while len(self.cluster.alive(role)) < count:
                self.cluster.add(role, "--quiet")

    def any(self, role):
        return self.chance.choice(self.cluster.alive(role))

    def signal_a_trainer(self, how):
        for pid in descendants(self.any("worker").process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)

    def freeze(self, node):
        """Sometimes for long enough to be dropped."""
        node.signal_all(signal.SIGSTOP)
        time.sleep(self.chance.uniform(0.5, 1.6) * HEARTBEAT_TIMEOUT)
        node.signal_all(signal.SIGCONT)

    def add_a_worker(self):
        if len(self.cluster.alive("worker")) == 7:
            self.any("worker").stop(signal.SIGKILL)
        self.cluster.add("worker", "--quiet")

    def kill_every_worker(self):
        for worker in self.cluster.alive("worker"):
            worker.stop(signal.SIGKILL)

    def kill_the_coordinator(self):
        self.cluster.coordinator.stop(signal.SIGKILL)
        if self.chance.random() < 0.5:
            self.any("worker").stop(signal.SIGKILL)
        time.sleep(self.chance.random())
        self.cluster.start_coordinator(self.cluster.coordinator.address)

    def pause(self):
        for command in ("pause", "resume"):
            try:
                run(command, self.job)
            except AssertionError as refused:
                assert "already ended" in str(refused)

    def strike(self):
        faults = {
            "kill a worker": lambda: self.any("worker").stop(signal.SIGKILL),
            "kill a trainer": lambda: self.signal_a_trainer(signal.SIGKILL),
            "stop a worker": lambda: self.any("worker").stop(signal.SIGTERM),
            "freeze a worker": lambda: self.freeze(self.any("worker")),
            "freeze a trainer": lambda: self.signal_a_trainer(signal.SIGSTOP),
            "add a worker": self.add_a_worker,
            "kill every worker": self.kill_every_worker,
            "kill the coordinator": self.kill_the_coordinator,
            "freeze the coordinator": lambda: self.freeze(self.cluster.coordinator),
            "pause": self.pause,
        }
        if self.servers:
            faults["kill a server"] = lambda: self.any("server").stop(signal.SIGKILL)
            faults["freeze a server"] = lambda: self.freeze(self.any("server"))
        self.deck = self.deck or self.chance.sample(list(faults), len(faults))
        name = self.deck.pop()
        self.tally[name] += 1
        faults[name]()
        self.restock()

    def plague(self, job):
        """Until it ends, or has had the last of the faults."""
        self.job = job
        furthest = 0

        def is_further(summary):
            return summary["steps"] > furthest or summary["state"] == "SUCCEEDED"

        while self.tally.total() < FAULTS:
            # A job that never gets further is rightly given up on.
            status_when(job, is_further)
            for _ in range(min(self.chance.randint(1, 3), FAULTS - self.tally.total())):
                time.sleep(self.chance.random() ** 2 / 2)
                summary = run_json("status", job)
                if summary["state"] == "SUCCEEDED":
                    return
                furthest = max(furthest, summary["steps"])
                self.strike()


@pytest.mark.parametrize(
    "sync",
    [
        pytest.param({}, id="allreduce"),
        pytest.param({"kind": "parameter_server", "servers": 2}, id="parameter_server"),
        pytest.param({"zero": 1, "order": "chain"}, id="zero"),
        pytest.param({"zero": 1}, id="zero_tree", marks=pytest.mark.full),
        pytest.param({"order": "chain"}, id="chain", marks=pytest.mark.full),
        pytest.param(
            {"order": "chain", "kind": "parameter_server", "servers": 2},
            id="chain_servers",
            marks=pytest.mark.full,
        ),
    ],
)
def test_every_run_ends_with_the_undisturbed_bits(start_cluster, sync):
    servers = sync.get("servers", 0)
    job = write_job(
        "job.yaml",
        optimizer={"kind": "adam", "lr": 0.003, "clip_norm": 0.5},
        schedule={"kind": "step", "every_epochs": 50, "gamma": 0.7},
        epochs=300,
        eval={"batch_size": 13, "every_epochs": 7},
        checkpoint={"every_steps": 113},
        workers={"min": 2, "max": 7},
        sync={"order": sync.get("order", "tree")},
    )
    expected = run_json("train", job, "--workers", 1)
    method = ("--set", f"sync={json.dumps(sync)}")
    gremlin = Gremlin(start_cluster("--heartbeat-timeout", HEARTBEAT_TIMEOUT, "--quiet"), servers)
    gremlin.restock()
    recoveries = 0
    while gremlin.tally.total() < FAULTS:
        number = run_json("submit", job, *method)["job"]
        gremlin.plague(number)
        summary = run_json("watch", number)
        assert result(summary) == result(expected), f"job {number}"
        recoveries += summary["recoveries"]
    assert recoveries > 0
    print(f"\n{number} runs, {recoveries} recoveries, faults: {dict(gremlin.tally)}")
