"""`sync.zero: 1`, and the checkpoints that its workers write together."""

import signal
import urllib.request
from pathlib import Path

import pytest
from safetensors.torch import load_file

import lockstep
from tests.harness import (
    FOR_EVER,
    assert_undisturbed_so_far,
    gets_further,
    refusal,
    result,
    run,
    run_json,
    status_when,
    write_job,
)

ZERO = "--set=sync.zero=1"


def test_it_changes_no_bit_and_its_checkpoints_are_ordinary_files():
    job = write_job("job.yaml", checkpoint={"every_steps": 4}, ema={"decay": 0.9})
    whole = run_json("train", job, "--out=whole")
    sliced = run_json("train", job, ZERO, "--workers=3", "--out=sliced")
    assert (result(sliced), sliced["checkpoints"]) == (result(whole), whole["checkpoints"])
    assert sliced["training_state_bytes"] > 0
    name = "checkpoints/step-00000008.safetensors"
    ours, theirs = load_file(f"sliced/{name}"), load_file(f"whole/{name}")
    assert ours.keys() == theirs.keys()
    assert all(ours[key].equal(theirs[key]) for key in ours)
    resumed = run_json("train", job, ZERO, "--workers=2", f"--resume=sliced/{name}")
    assert (result(resumed), resumed["changes"]) == (result(whole), [])
    run("verify", "sliced")


def test_it_goes_through_any_resize_and_loses_steps_only_with_a_worker(cluster):
    job = write_job("job.yaml", sync={"zero": 1}, workers={"min": 1, "max": 4})
    workers = [cluster.add("worker") for _ in range(2)]
    run("submit", job, *FOR_EVER)
    gets_further("1", workers=2)
    run("profile", "1")
    workers.append(cluster.add("worker"))
    gets_further("1", workers=3, state="RUNNING")
    assert workers.pop(0).stop() == 0
    assert gets_further("1", workers=2, state="RUNNING")["recoveries"] == 0
    saved = run_json("status", "1")["checkpoints"][-1]
    workers.pop().signal_all(signal.SIGKILL)
    gets_further("1", workers=1, recoveries=1, state="RUNNING")
    assert f"resuming from step {saved:,} on 1 worker" in run("logs", "1").stdout
    cluster.add("worker")
    gets_further("1", workers=2, state="RUNNING")
    assert_undisturbed_so_far("1", job)


def test_the_client_and_the_page_join_a_checkpoint_and_no_part_outlives_its_job(cluster):
    job = write_job("job.yaml", sync={"zero": 1}, workers={"min": 3}, checkpoint={"keep": 1})
    for _ in range(3):
        cluster.add("worker")
    run("submit", job, "--set=checkpoint.every_steps=1")
    summary = run_json("watch", "1")
    assert summary["checkpoints"][-1] == summary["steps"] == 10
    artifacts = Path("state/artifacts")
    assert len(list(artifacts.iterdir())) == 1 + 3 * len(summary["checkpoints"])

    name = "checkpoints/step-00000010.safetensors"
    run("fetch", "1", "--out=by-program")
    lockstep.Client().fetch("1", "by-client")
    joined = Path("by-program", name).read_bytes()
    assert Path("by-client", name).read_bytes() == joined
    request = urllib.request.Request(
        f"http://{cluster.coordinator.http}/api/runs/1/files/{name}",
        headers=dict(cluster.coordinator.metadata),
    )
    with urllib.request.urlopen(request, timeout=30) as response:
        assert response.read() == joined
    run("backup", "backup")
    assert len(list(Path("backup/artifacts").iterdir())) == 1 + 3 * len(summary["checkpoints"])
    run("delete", "1")
    assert len(list(artifacts.iterdir())) == 1  # The backup's copy of the database.


def test_a_damaged_part_sends_the_job_to_the_checkpoint_before(cluster):
    job = write_job(
        "job.yaml", sync={"zero": 1}, workers={"min": 2}, checkpoint={"every_steps": 50}
    )
    for _ in range(2):
        cluster.add("worker")
    run("submit", job, *FOR_EVER)
    status_when("1", lambda summary: summary["checkpoints"] and summary["steps"] % 50)
    run("pause", "1")
    newest = max(Path("state/artifacts").iterdir(), key=lambda file: file.stat().st_mtime_ns)
    newest.write_bytes(newest.read_bytes()[:-9])
    run("resume", "1")
    gets_further("1", state="RUNNING")
    assert "is damaged or missing; going further back" in run("logs", "1").stdout
    assert_undisturbed_so_far("1", job)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("sync={zero: 1, kind: parameter_server}", "sync.zero: needs sync.kind to be allreduce"),
        ("sync={zero: 2}", "sync.zero: must be at most 1"),
        ("sync={order: chain, mode: async}", "cannot be chain, since sync.mode is async"),
        ("model.frozen_precision=nf4", "model.frozen_precision: goes only with model.lora"),
    ],
)
def test_what_cannot_work_is_refused(setting, cause):
    assert cause in refusal("train", write_job("job.yaml"), f"--set={setting}")
