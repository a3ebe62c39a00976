"""Strikes a cluster with seeded faults, at random moments, while it runs a job."""

import collections
import contextlib
import os
import random
import signal
import time

import lockstep
from tests.harness import Service, descendants, run, wait_until

HEARTBEAT_TIMEOUT = 2
MAX_WORKERS = 7


class FaultInjector:
    """Replaces the nodes that it kills. With a `bucket`, the object store fails too.

    Workers start with `worker_flags`, and each under one of `instruction_sets`.
    """

    def __init__(
        self,
        cluster,
        seed,
        workers=3,
        servers=0,
        worker_flags=(),
        instruction_sets=("",),
        bucket=None,
    ):
        self.cluster, self.bucket = cluster, bucket
        self.wanted = {"worker": workers, "server": servers}
        self.worker_flags, self.instruction_sets = worker_flags, instruction_sets
        self.random = random.Random(seed)
        self.job = None
        self.counts = collections.Counter()
        self.deck = []
        self.replace_nodes()

    def add(self, role):
        level = self.instruction_sets[len(self.cluster.services) % len(self.instruction_sets)]
        flags = self.worker_flags if role == "worker" else ()
        via = "env", f"LOCKSTEP_CPU={level}"
        self.cluster.services.append(Service(role, "--threads=1", "--quiet", *flags, via=via))

    def replace_nodes(self):
        for role, count in self.wanted.items():
            while len(self.cluster.alive(role)) < count:
                self.add(role)

    def any(self, role):
        return self.random.choice(self.cluster.alive(role))

    def signal_a_trainer(self, how):
        for pid in descendants(self.any("worker").process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)

    def freeze(self, node):
        """Sometimes for long enough to be dropped."""
        node.signal_all(signal.SIGSTOP)
        time.sleep(self.random.uniform(0.5, 1.6) * HEARTBEAT_TIMEOUT)
        node.signal_all(signal.SIGCONT)

    def add_a_worker(self):
        if len(self.cluster.alive("worker")) == MAX_WORKERS:
            self.any("worker").stop(signal.SIGKILL)
        self.add("worker")

    def kill_every_worker(self):
        for worker in self.cluster.alive("worker"):
            worker.stop(signal.SIGKILL)

    def kill_the_coordinator(self):
        self.cluster.coordinator.stop(signal.SIGKILL)
        if self.random.random() < 0.5:
            self.any("worker").stop(signal.SIGKILL)
        time.sleep(self.random.random())
        self.cluster.start_coordinator(self.cluster.coordinator.address)

    def pause(self):
        for command in ("pause", "resume"):
            done = run(command, self.job, code=(0, 1))
            assert done.returncode == 0 or "already ended" in done.stderr, done.stderr

    def restart_the_store(self):
        self.bucket.minio.kill()
        self.bucket.minio.start()

    def fail_requests_to_the_store(self):
        faults = self.random.choices(["error", "drop", "cut", "lost", "garble"], k=3)
        self.bucket.proxy.fault = lambda *_: faults.pop() if faults else None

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
        if self.wanted["server"]:
            faults["kill a server"] = lambda: self.any("server").stop(signal.SIGKILL)
            faults["freeze a server"] = lambda: self.freeze(self.any("server"))
        if self.bucket:
            faults["restart the store"] = self.restart_the_store
            faults["fail requests to the store"] = self.fail_requests_to_the_store
        self.deck = self.deck or self.random.sample(list(faults), len(faults))
        name = self.deck.pop()
        self.counts[name] += 1
        faults[name]()
        self.replace_nodes()

    def status(self):
        # A command for each look would take more of the machine than the job does.
        with lockstep.Client() as client:
            job = client.status(self.job)
        assert job.state != "FAILED", job.error
        return job

    def disturb(self, job, total):
        """Until the job ends, or there have been `total` faults in all. Only a job that has taken
        a step, and has not ended, is struck."""
        self.job = job
        furthest = 0

        def is_further():
            now = self.status()
            return now.steps > furthest or now.state == "SUCCEEDED"

        while self.counts.total() < total:
            # A job that never gets further is rightly given up on.
            wait_until(is_further, timeout=120)
            for _ in range(min(self.random.randint(1, 3), total - self.counts.total())):
                time.sleep(self.random.random() ** 2 / 2)
                now = self.status()
                if now.state == "SUCCEEDED":
                    return
                furthest = max(furthest, now.steps)
                self.strike()
