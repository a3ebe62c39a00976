"""Seeded faults at random moments. Every run must end with the undisturbed run's bits.

FAULTS=100 ./dev pytest tests/test_faults.py -s is the long form: that many for each method.
"""

import json
import os

import pytest

from tests.faults import HEARTBEAT_TIMEOUT, FaultInjector
from tests.harness import result, run_json, write_job

FAULTS = int(os.environ.get("FAULTS", "8"))
SEED = int(os.environ.get("SEED", "1"))


@pytest.mark.parametrize(
    "sync",
    [
        pytest.param({}, id="allreduce"),
        pytest.param(
            {"kind": "parameter_server", "servers": 2},
            id="parameter_server",
            marks=pytest.mark.full,
        ),
        pytest.param({"zero": 1, "order": "chain"}, id="zero", marks=pytest.mark.full),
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
    cluster = start_cluster("--heartbeat-timeout", HEARTBEAT_TIMEOUT, "--quiet")
    injector = FaultInjector(cluster, SEED, servers=servers)
    recoveries = 0
    while injector.counts.total() < FAULTS:
        number = run_json("submit", job, *method)["job"]
        injector.disturb(number, FAULTS)
        summary = run_json("watch", number)
        assert result(summary) == result(expected), f"job {number}"
        recoveries += summary["recoveries"]
    assert recoveries > 0
    print(f"\n{number} runs, {recoveries} recoveries, faults: {dict(injector.counts)}")
