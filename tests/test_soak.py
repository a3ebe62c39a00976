"""Job after job, with kills. What the survivors hold must not grow.

SOAK_SECONDS=1200 ./dev pytest tests/test_soak.py --full -s is the long form.
"""

import collections
import contextlib
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest

from tests.harness import descendants, result, run_json, wait_until, write_job

SECONDS = int(os.environ.get("SOAK_SECONDS", "10"))
KINDS = ("sync={}", "sync=parameter_server", "profile=true", "checkpoint.every_steps=20")
# gRPC's pools of threads follow the load, and the database's cache fills slowly.
SLACK = {"MiB": 24, "descriptors": 6, "threads": 8, "series": 20}


def holdings(service):
    folder = Path(f"/proc/{service.process.pid}")
    status = dict(re.findall(r"(\w+):\s*(\d+)", (folder / "status").read_text()))
    # Those of the last 100 jobs stay for two minutes, and each RPC gets its own when first used.
    series = [key for key in service.metrics() if not re.match("lockstep_(job|rpc)_", key[0])]
    return {
        "MiB": int(status["RssAnon"]) >> 10,
        "descriptors": len(os.listdir(folder / "fd")),
        "threads": int(status["Threads"]),
        "series": len(series),
    }


@pytest.mark.plain_build
@pytest.mark.full
def test_memory_descriptors_threads_and_series_stay_flat(start_cluster):
    job = write_job("job.yaml", epochs=20, eval={"every_epochs": 10}, workers={"max": 3})
    expected = result(run_json("train", job, "--workers", 1))
    cluster = start_cluster("--quiet")
    # These three are never killed.
    watched = [cluster.coordinator, *(cluster.add(it, "--quiet") for it in ("worker", "server"))]
    victims = [cluster.add(role, "--quiet") for role in ("worker", "worker", "server")]
    chance, tally = random.Random(1), collections.Counter()

    def kill():
        if chance.random() < 0.5:
            victim = victims.pop(chance.randrange(3))
            victim.stop(signal.SIGKILL)
            victims.append(cluster.add(victim.role, "--quiet"))
            tally[f"{victim.role}s killed"] += 1
            return
        for pid in descendants(chance.choice(cluster.alive("worker")).process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                tally["trainers killed"] += 1

    def work(seconds):
        deadline = time.monotonic() + seconds
        while True:
            numbers = [run_json("submit", job, "--set", kind)["job"] for kind in KINDS]
            for number in numbers:
                if chance.random() < 0.4:
                    time.sleep(chance.random() / 3)
                    kill()
                assert result(run_json("watch", number)) == expected
                tally["jobs"] += 1
            if time.monotonic() > deadline:
                return

    def has_settled(service, before):
        return all(now <= before[key] + SLACK[key] for key, now in holdings(service).items())

    work(SECONDS / 5)
    first = [holdings(service) for service in watched]
    print("\n", dict(tally), first)
    for _ in range(4):
        work(SECONDS / 5)
        print(dict(tally), [holdings(service) for service in watched])
    for service, before in zip(watched, first, strict=True):
        wait_until(lambda it=service, then=before: has_settled(it, then))
    listed = [key for key in cluster.coordinator.metrics() if key[0] == "lockstep_job_info"]
    assert 0 < len(listed) <= 100
