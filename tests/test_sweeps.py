"""Sweeps: on a cluster, whose coordinator runs them, and on one machine."""

import os
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

import lockstep
from lockstep import _api
from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    ROOT,
    curves,
    in_ci,
    random_split,
    refusal,
    run,
    run_json,
    wait_until,
    write_idx,
    write_job,
)
from tests.test_formats import FORMATS, restore

SEEDS = "job: job.yaml\nparameters: {seed: [1, 2, 3]}\nparallel: 1\n"
SWEEP = """
job: job.yaml
parameters:
  optimizer.lr: [0.01, 0, 1e-7]
  optimizer.kind: [adam]
metric: loss
parallel: 1
asha: {min_epochs: 2}
"""


@pytest.mark.parametrize("where", in_ci(["cluster", "local"], "cluster"))
def test_a_sweep_prunes_poor_trials_and_ranks_the_rest(start_cluster, where):
    flags = ["--local"] if where == "local" else []
    if not flags:
        start_cluster().add("worker")
    write_job(
        "job.yaml",
        epochs=40,
        steps_per_epoch=20,
        data={"synthetic": {"shape": [3, 20, 20], "samples": 1060}},
    )
    Path("search.yaml").write_text(SWEEP)
    best, *others = run_json("sweep", "search.yaml", *flags)
    assert (best["name"], best["state"]) == ("search-1", "SUCCEEDED")
    assert best["settings"] == ["optimizer.lr=0.01", "optimizer.kind=adam"]
    assert [(it["state"], it["stopped_at_epoch"]) for it in others] == [("CANCELLED", 2)] * 2
    assert [it["pruned"] for it in run_json("jobs", "--sweep=1", *flags)] == [True, True, False]
    assert run("jobs", "--state=pruned", *flags).stdout.count("PRUNED") == 2
    assert run("sweep", "--watch=1", *flags).stdout.count("PRUNED after epoch 2") == 2
    (sweep,) = run_json("sweeps", *flags)
    assert (sweep["state"], sweep["pruned_trials"], sweep["best_job"]) == ("SUCCEEDED", 2, "1")


def test_a_sweep_is_checked_before_any_trial_starts():
    write_job("job.yaml")
    Path("search.yaml").write_text(SWEEP.replace("1e-7", "-1"))
    assert "search.yaml: trial 3: --set: optimizer.lr: must be at least 0" in refusal(
        "sweep", "search.yaml", "--local"
    )
    assert run_json("jobs", "--local") == []


@pytest.mark.parametrize("where", ["cluster", "local"])
def test_a_trial_that_is_refused_fails_alone(start_cluster, where):
    flags = ["--local"] if where == "local" else ["--upload-data"]
    if where == "cluster":
        start_cluster().add("worker")
    write_job("job.yaml", data={"path": write_idx("data", random_split(60))})
    Path("search.yaml").write_text("job: job.yaml\nparameters: {data.path: [data, lost, ./data]}")
    trials = run_json("sweep", "search.yaml", *flags)
    assert [it["state"] for it in trials] == ["SUCCEEDED", "SUCCEEDED", "FAILED"]
    assert "lost" in trials[2]["error"]


def test_a_local_sweep_keeps_the_job_that_it_began_with():
    Path("jobs").mkdir()
    write_idx("jobs/data", random_split(60))
    write_job("jobs/job.yaml", data={"path": "data"})
    Path("jobs/search.yaml").write_text(SEEDS.replace(", 3", ""))
    run("sweep", "jobs/search.yaml", "--local", "--detach")
    Path("jobs/job.yaml").write_text("another: branch")
    assert [it["state"] for it in run_json("sweep", "--watch=1", "--local")] == ["SUCCEEDED"] * 2


def test_a_trial_that_stops_early_is_ranked_by_its_best_weights():
    # The labels are random, so the validation loss soon rises.
    write_job(
        "job.yaml",
        data={"path": write_idx("data", random_split(60), random_split(60, seed=1))},
        epochs=50,
        checkpoint={"best_by": "loss"},
        early_stopping={"monitor": "loss", "patience": 2},
    )
    Path("search.yaml").write_text("job: job.yaml\nparameters: {seed: [1]}\nmetric: loss")
    table = run("sweep", "search.yaml", "--local").stdout
    losses = [float(it["eval_loss"]) for it in curves(1, "--local") if it["eval_loss"]]
    assert losses[-1] > min(losses) + 1e-3
    assert float(table.splitlines()[1].split()[-2]) == pytest.approx(min(losses), abs=1e-4)
    assert "The best is in" in table


def test_a_sweep_whose_trials_all_fail_has_no_best():
    # Decay this strong multiplies the weights by -9 at each step, until a product overflows.
    write_job(
        "job.yaml",
        model={"layers": ["flatten", {"linear": 8}, "relu", {"linear": 10}]},
        optimizer={"lr": 1, "weight_decay": 10},
        epochs=20,
    )
    Path("search.yaml").write_text("job: job.yaml\nparameters: {seed: [1]}")
    table = run("sweep", "search.yaml", "--local", code=1).stdout
    assert table.splitlines()[1].split()[:3] == ["1", "1", "FAILED"]
    assert "The best" not in table


@pytest.mark.full
def test_the_example_sweep_runs():
    small = ("--set=data.synthetic={shape: [1, 8, 8], samples: 64}",)
    trials = run_json("sweep", ROOT / "examples/sweep.yaml", "--local", *small)
    assert len({tuple(trial["settings"]) for trial in trials}) == 12
    assert Path(trials[0]["folder"], "model.safetensors").exists()


def test_a_sweep_outlives_its_command_and_its_coordinator(cluster, start):
    write_job("job.yaml", data={"path": write_idx("data", random_split(60))})
    Path("search.yaml").write_text(SEEDS)
    # Under nohup, the command would inherit an ignored SIGHUP.
    hearing = "env", "--default-signal=HUP", LOCKSTEP
    command = start(*hearing, "sweep", "search.yaml", "--upload-data", stderr=subprocess.PIPE)
    assert any("submitted sweep 1" in line for line in command.stderr)
    wait_until(lambda: run_json("jobs"))
    command.send_signal(signal.SIGHUP)
    assert "sweep 1 continues" in command.communicate(timeout=60)[1]

    # Now only the trials that wait have a use for the upload, which has long been unused.
    cluster.coordinator.stop(signal.SIGKILL)
    with sqlite3.connect("state/jobs.db") as database:
        database.execute("DELETE FROM uses")
    database.close()
    for artifact in Path("state/artifacts").iterdir():
        os.utime(artifact, (0, 0))
    cluster.start_coordinator(cluster.coordinator.address)
    # A job that comes later does not wait for the whole sweep.
    assert run_json("submit", write_job("other.yaml"))["job"] == "2"
    cluster.add("worker")
    trials = run_json("sweep", "--watch=1")
    assert sorted((it["trial"], it["job"], it["state"]) for it in trials) == [
        (1, "1", "SUCCEEDED"),
        (2, "3", "SUCCEEDED"),
        (3, "4", "SUCCEEDED"),
    ]


@pytest.mark.parametrize("where", ["cluster", "local"])
def test_a_detached_sweep_is_cancelled(start_cluster, where):
    flags = ["--local"] if where == "local" else []
    if not flags:
        start_cluster().add("worker")
    write_job("job.yaml")
    Path("search.yaml").write_text(SEEDS)
    sweep = run_json("sweep", "search.yaml", "--detach", *FOR_EVER, *flags)
    try:
        assert (sweep["sweep"], sweep["state"]) == ("1", "RUNNING")
        wait_until(lambda: run_json("jobs", "--sweep=1", "--where=steps>0", *flags))
    finally:
        ended = run_json("sweep", "--cancel=1", *flags)
    assert (ended["state"], ended["ended_trials"]) == ("CANCELLED", 3)
    (trial,) = run_json("sweep", "--watch=1", *flags, code=1)
    assert (trial["state"], trial["pruned"]) == ("CANCELLED", False)
    assert [it["state"] for it in run_json("jobs", *flags)] == ["CANCELLED"]
    assert "no sweep" in refusal("sweep", "--watch=2", *flags)


def test_a_killed_local_sweep_is_not_shown_as_running(start):
    write_job("job.yaml")
    Path("search.yaml").write_text(SEEDS)
    command = start(LOCKSTEP, "sweep", "search.yaml", "--local", *FOR_EVER)
    wait_until(lambda: run_json("jobs", "--local", "--sweep=1", "--where=steps>0"))
    command.kill()
    command.wait(60)
    assert [it["state"] for it in run_json("sweeps", "--local")] == ["FAILED"]
    wait_until(lambda: run_json("status", 1, "--local")["state"] == "CANCELLED")


def test_a_sweep_is_made_from_the_rpcs_alone(cluster):
    cluster.add("worker")
    job = Path(write_job("job.yaml")).read_bytes()
    link = _api.Connection(cluster.coordinator.address, None, None)

    def call(name, **fields):
        return link.call(f"JobService.{name}", **fields)

    with link.channel:
        spec = call("ReadSweepFile", contents=(SEEDS + "metric: mae").encode()).spec
        sweep = call("CreateSweep", spec=spec).sweep.id
        for trial in call("GetSweep", id=sweep, after_trial=1).trials:
            spec = call("ReadJobFile", contents=job, settings=trial.settings).spec
            call("SubmitJob", spec=spec, sweep=sweep, trial=trial.number)
        assert run_json("sweeps")[0]["state"] == "QUEUED" and run_json("jobs") == []
        with pytest.raises(lockstep.Error, match="must be from 1 to 3"):
            call("SubmitJob", spec=spec, sweep=sweep, trial=4)
        call("FailTrial", id=sweep, trial=1, error="no data")
        assert "is not one of the model's metrics" in run("sweep", "--watch", sweep, code=2).stderr
        assert dict(call("GetJob", id="1").job.trial.settings) == {"seed": "2"}
        with pytest.raises(lockstep.Error, match="has ended"):
            call("SubmitJob", spec=spec, sweep=sweep, trial=1)
        for parameter in ({"key": "seed"}, {"key": "seed", "uniform": {"ends": [1]}}):
            with pytest.raises(lockstep.Error, match="parameters"):
                call(
                    "CreateSweep", spec={"job": "a", "method": "random", "parameters": [parameter]}
                )


def test_the_sixth_database_format_opens_with_its_sweep_and_tags(start_cluster):
    Path("state").mkdir()
    restore(FORMATS / "0.9.0/sweep-jobs.sql", "state")
    start_cluster().add("worker")
    trials = run_json("sweep", "--watch=1")
    assert sorted((it["state"], it["tags"], it["notes"]) for it in trials) == [
        ("SUCCEEDED", ["a"], ""),
        ("SUCCEEDED", ["a", "b"], "Kept."),
    ]
