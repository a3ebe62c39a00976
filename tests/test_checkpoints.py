"""Saving, and resuming from what was saved."""

import contextlib
import json
import os
import random
import resource
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from bench.torch_model import build_model
from tests.harness import (
    AWKWARD_JOB,
    FOR_EVER,
    LOCKSTEP,
    THREE_CLASSES,
    assert_undisturbed_so_far,
    descendants,
    gets_further,
    is_running,
    random_split,
    refusal,
    result,
    run,
    run_json,
    status_when,
    wait_until,
    write_idx,
    write_job,
)


def saved(folder, steps):
    return Path(folder) / f"checkpoints/step-{steps:08}.safetensors"


def steps_in(folder):
    return sorted(int(file.stem[5:]) for file in Path(folder).glob("checkpoints/step-*"))


@pytest.fixture
def job():
    """Five steps an epoch, under a schedule."""
    schedule = {"kind": "step", "gamma": 0.5}
    keep_all = {"every_steps": 1, "keep": "all"}
    return write_job("job.yaml", epochs=3, schedule=schedule, checkpoint=keep_all)


def test_the_latest_few_and_the_best_are_kept():
    job = write_job("job.yaml", epochs=12, checkpoint={"every_epochs": 2, "keep": 2})
    done = run("train", job, "--out", "run", "--json")
    accuracies = [
        float(line.split()[6][:-1]) for line in done.stderr.splitlines() if "top-1" in line
    ]
    best = 5 * (accuracies.index(max(accuracies)) + 1)
    summary = json.loads(done.stdout)
    assert summary["best_checkpoint"] == best
    assert summary["checkpoints"] == steps_in("run") == sorted({best, 50, 60})


def test_checkpoints_come_by_the_clock_too(cluster):
    cluster.add("worker")
    run("submit", write_job("job.yaml", checkpoint={"every_seconds": 0.2, "keep": 2}), *FOR_EVER)
    first = status_when("1", lambda summary: summary["checkpoints"])["checkpoints"][0]
    status_when("1", lambda summary: summary["checkpoints"][0] > first)
    run("pause", "1")
    assert len(os.listdir("state/artifacts")) == 2


def test_a_checkpoint_is_safetensors_with_pytorchs_names():
    run("train", write_job("job.yaml"), "--out", "run")
    tensors = load_file(saved("run", 10))
    weights = {k: v for k, v in tensors.items() if not k.startswith("optimizer.")}
    build_model(AWKWARD_JOB, (3, 10, 10)).load_state_dict(weights, strict=True)
    for name, tensor in load_file("run/model.safetensors").items():
        assert torch.equal(tensor, weights[name])
    assert tensors["optimizer.3.weight.exp_avg_sq"].shape == (32, 16, 3, 3)
    metadata = safe_open(saved("run", 10), "pt").metadata()
    assert metadata["lockstep.checkpoint"] == "9"
    assert json.loads(metadata["lockstep.manifest"])["progress"]["steps"] == "10"


@pytest.mark.parametrize(
    ("steps", "flags"),
    [(7, ("--workers", 3)), (5, ("--workers", 2, "--servers", 2)), (15, ())],
    ids=["mid-epoch", "at-an-epochs-end", "at-the-end"],
)
def test_resuming_elsewhere_gives_the_undisturbed_bits(job, steps, flags):
    whole = run_json("train", job, "--out", "run", "--servers", 3)
    resumed = run_json("train", job, "--resume", saved("run", steps), "--out", "again", *flags)
    assert result(resumed) == result(whole)
    assert (resumed["resumed_from_step"], resumed["changes"]) == (steps, [])
    assert resumed["best_checkpoint"] == whole["best_checkpoint"]
    assert steps_in("again") == sorted({whole["best_checkpoint"], *range(steps, 16)})


def test_a_branch_keeps_the_earlier_best_and_its_folder_takes_no_other_branch():
    # Without a rate every evaluation is the same, so the first is the best.
    still = {"optimizer": {"lr": 0}, "checkpoint": {"every_steps": 1, "keep": "all"}}
    job = write_job("job.yaml", **THREE_CLASSES, **still, epochs=4)
    assert run_json("train", job, "--out=run")["best_checkpoint"] == 2
    branch = ("train", job, "--set=optimizer.lr=1e-30", "--out=other", "--resume")
    assert run_json(*branch, saved("run", 5))["best_checkpoint"] == 2
    assert Path("other/best.safetensors").read_bytes() == Path("run/best.safetensors").read_bytes()
    for steps in (3, 7):
        assert "is of a different job" in refusal(*branch, saved("run", steps))
    assert run_json(*branch, saved("run", 5))["resumed_from_step"] == 8
    assert not list(Path("other").rglob("set-aside-*"))


def test_fetch_sets_aside_another_run_of_the_same_job(cluster):
    cluster.add("worker")
    job = write_job("job.yaml", **THREE_CLASSES, checkpoint={"every_steps": 1, "keep": "all"})
    run("train", job, "--out=run")
    before = {file.name: file.read_bytes() for file in Path("run").rglob("*.safetensors")}
    run("train", job, "--set=seed=1", "--set=max_steps=1", "--out=start")
    run("submit", job, "--resume=start")
    run("watch", "1")
    for _ in range(2):
        run("fetch", "1", "--out=run")
    (aside,) = Path("run/checkpoints").glob("set-aside-*")
    kept = [*aside.iterdir(), *Path("run").glob("*.earlier-*")]
    assert {file.name.replace(".earlier-1", ""): file.read_bytes() for file in kept} == before
    assert Path("run/best.safetensors").read_bytes() != before["best.safetensors"]


def test_saving_the_best_does_not_put_off_the_clock(start):
    timed = {"every_seconds": 0.2, "keep": "all", "best_by": "loss"}
    job = write_job("job.yaml", **THREE_CLASSES, checkpoint=timed, optimizer={"lr": 1e-4})
    process = start(LOCKSTEP, "train", job, "--set=epochs=1000000", "--out=run")

    def by_the_clock(steps):
        with contextlib.suppress(OSError):
            manifest = safe_open(saved("run", steps), "pt").metadata()["lockstep.manifest"]
            return not json.loads(manifest).get("only_as_best")
        return False

    wait_until(lambda: any(map(by_the_clock, steps_in("run"))))
    process.terminate()
    process.wait(timeout=60)


def test_more_epochs_and_another_rate_are_recorded(job):
    run("train", job, "--out", "run", "--set", "epochs=1")
    assert "epochs was 1, and is now 3" in refusal("train", job, "--out", "run")
    longer = run_json("train", job, "--resume", "run")
    assert result(longer) == result(run_json("train", job))
    assert Path("run/model.earlier-1.safetensors").exists()
    slower = run_json("train", job, "--resume", "run", "--set=epochs=4", "--set=optimizer.lr=0")
    assert slower["changes"] == [
        "epochs: from 1 to 3 at step 5",
        "optimizer.lr: from 0.003 to 0 at step 15",
        "epochs: from 3 to 4 at step 15",
    ]
    assert json.loads(Path("run/summary.json").read_text()) == slower
    before, after = (load_file(saved("run", steps))["0.weight"] for steps in (15, 20))
    assert torch.equal(before, after)


def test_what_a_checkpoint_cannot_follow_is_refused_by_name():
    job = write_job("job.yaml", data={"path": write_idx("data", random_split(60))})
    run("train", job, "--out", "run")
    resume = ("train", job, "--resume", "run", "--set")
    assert "model.layers.8.linear.out_features: is 25, but was 24" in refusal(
        *resume, "model.layers.8.linear=25"
    )
    assert "batch_size: is 9, but was 53" in refusal(*resume, "batch_size=9")
    assert "ends the job after 2 steps, but the checkpoint has had 4" in refusal(
        *resume, "epochs=1"
    )
    other = write_idx("other", random_split(60, seed=1))
    assert "but the checkpoint was trained on" in refusal(*resume, f"data.path={other}")
    assert "is not a checkpoint" in refusal("train", job, "--resume", "run/model.safetensors")
    assert "no whole checkpoint" in refusal("train", job, "--resume", "data")
    shutil.move("data", "moved")
    assert run_json(*resume, "data.path=moved", "--out", "elsewhere")["changes"] == []


def test_a_damaged_checkpoint_falls_back_with_a_warning(job):
    whole = run_json("train", job, "--out", "run")
    content = saved("run", 14).read_bytes()
    saved("run", 14).write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    os.truncate(saved("run", 15), 5000)
    assert "checksum" in refusal("train", job, "--resume", saved("run", 14))
    again = run("train", job, "--out", "run", "--json")
    assert again.stderr.count("going further back") == 2
    assert json.loads(again.stdout)["resumed_from_step"] == 13
    assert result(json.loads(again.stdout)) == result(whole)
    assert len(os.listdir("run/checkpoints/set-aside-1")) == 2


def test_a_checkpoint_from_a_later_version_is_not_called_damaged(job):
    run("train", job, "--out", "run")
    content = saved("run", 15).read_bytes()
    longer = (int.from_bytes(content[:8], "little") + 1).to_bytes(8, "little")
    later = content[8:].replace(b'checkpoint":"9"', b'checkpoint":"10"')
    saved("run", 15).write_bytes(longer + later)
    assert "has format 10, from a later version" in refusal("train", job, "--out", "run")


def test_the_coordinators_damaged_copy_falls_back_too(cluster):
    cluster.add("worker")
    job = write_job("job.yaml", checkpoint={"every_steps": 50})
    run("submit", job, *FOR_EVER)
    status_when("1", lambda summary: summary["checkpoints"])
    steps = run_json("pause", "1")["steps"]
    for file in Path("state/artifacts").iterdir():
        manifest = json.loads(safe_open(file, "pt").metadata()["lockstep.manifest"])
        if manifest["progress"]["steps"] == str(steps):
            os.truncate(file, 100)
    run("resume", "1")
    status_when("1", lambda summary: summary["checkpoints"][0] > steps)
    assert_undisturbed_so_far("1", job)
    run("cancel", "1")
    assert f"checkpoint of step {steps} is damaged" in run("watch", "1", code=1).stderr


def test_a_run_that_is_killed_while_saving_goes_on_in_its_folder():
    job = write_job("job.yaml", epochs=60, checkpoint={"every_steps": 1, "keep": 1})
    chance = random.Random(1)
    for _ in range(3):
        reached = max(steps_in("run"), default=0)
        with subprocess.Popen([LOCKSTEP, "train", job, "--out=run"]) as process:
            wait_until(lambda: max(steps_in("run"), default=0) > reached or process.poll() == 0)  # noqa: B023
            time.sleep(chance.random() / 100)
            family = descendants(process.pid)
            process.kill()
        wait_until(lambda: not any(map(is_running, family)))  # noqa: B023
    done = run("train", job, "--out", "run", "--json")
    assert "warning" not in done.stderr
    assert json.loads(done.stdout)["resumed_from_step"] > 0
    assert result(json.loads(done.stdout)) == result(run_json("train", job))


def test_max_seconds_saves_and_the_same_command_goes_on():
    command = ("train", write_job("job.yaml", max_seconds=2), "--out", "run", *FOR_EVER)
    first, second = run_json(*command, code=1), run_json(*command, code=1)
    assert first["state"] == second["state"] == "PAUSED"
    assert second["steps"] > second["resumed_from_step"] == first["steps"] > 0


def test_a_start_epoch_goes_on_from_bare_weights(job):
    plain = ("train", job, "--set", "optimizer={kind: sgd, lr: 0.05}")
    run(*plain, "--set", "epochs=2", "--out", "run")
    rest = ("--set", "start_epoch=2", "--set", "model.weights=run/model.safetensors")
    assert result(run_json(*plain, *rest, "--workers", 2)) == result(run_json(*plain))


def test_pause_frees_the_workers_and_resume_goes_on(cluster):
    workers = [cluster.add("worker") for _ in range(2)]
    job = write_job("job.yaml", workers=2)
    run("submit", job, *FOR_EVER)
    gets_further("1", workers=2)
    paused = run_json("pause", "1")
    assert (paused["state"], paused["checkpoints"]) == ("PAUSED", [paused["steps"]])
    assert run_json("pause", "1") == paused
    wait_until(lambda: not any(descendants(worker.process.pid) for worker in workers))
    run("fetch", "1", "--out", "run", code=1)
    end = f"max_steps={paused['steps'] + 7}"
    run("submit", job, *FOR_EVER, "--set", end, "--resume", "run")
    assert result(run_json("watch", "2")) == result(run_json("train", job, *FOR_EVER, "--set", end))

    run("resume", "1")
    gets_further("1", state="RUNNING")
    assert_undisturbed_so_far("1", job)
    assert "already ended" in refusal("resume", "2", code=1)


@pytest.mark.parametrize("place", ["worker", "coordinator"])
def test_a_save_that_fails_is_reported_and_the_last_good_one_stays(cluster, place):
    worker = cluster.add("worker")
    layers = ["flatten", {"linear": 3000}, {"linear": 10}]
    job = write_job("job.yaml", model={"layers": layers})
    run("submit", job, *FOR_EVER)
    gets_further("1")
    good = run_json("pause", "1")["checkpoints"]
    run("resume", "1")
    gets_further("1", state="RUNNING")
    pid = worker.trainer() if place == "worker" else cluster.coordinator.process.pid
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))
    paused = run_json("pause", "1", code=1)
    assert f"on the {place}: " in paused["checkpoint_error"]
    assert "File too large" in paused["checkpoint_error"]
    assert paused["checkpoints"] == good


def test_a_folder_that_takes_no_checkpoints_is_reported():
    Path("run").mkdir()
    Path("run/checkpoints").touch()
    summary = run_json("train", write_job("job.yaml"), "--out", "run")
    assert summary["checkpoint_error"].startswith("cannot save step 10")
    assert summary["checkpoints"] == []
