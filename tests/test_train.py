"""lockstep train, as a user meets it."""

import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file

from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    ROOT,
    descendants,
    in_ci,
    is_running,
    random_split,
    refusal,
    run,
    run_json,
    wait_until,
    write_idx,
    write_job,
)


def test_the_run_folder_describes_the_run_and_repeats_it():
    summary = run_json("train", write_job("my job.yaml"), "--out", "résultats/a b")
    folder = Path("résultats/a b")
    assert sorted(os.listdir(folder)) == [
        "best.safetensors",
        "checkpoints",
        "inputs.json",
        "job.yaml",
        "model.safetensors",
        "summary.json",
        "tensorboard",
    ]
    assert json.loads((folder / "summary.json").read_text()) == summary
    expected = {"job": "1", "name": "my job", "state": "SUCCEEDED", "steps": 10, "error": ""}
    expected |= {"reproducible": True, "workers": 1, "servers": 0, "recoveries": 0}
    assert summary.items() >= expected.items()
    assert summary["samples_per_second"] > 0
    optimizer = yaml.safe_load((folder / "job.yaml").read_text())["optimizer"]
    assert optimizer == {
        "kind": "adamw",
        "lr": 0.003,
        "weight_decay": 0.01,
        "betas": [0.9, 0.999],
        "eps": 1e-8,
    }
    assert run_json("train", folder / "job.yaml")["weights_sha256"] == summary["weights_sha256"]
    assert os.listdir("tmp") == []


def test_it_prints_progress_then_the_accuracy_and_the_folder():
    result = run("train", write_job("job.yaml", log={"every_steps": 4}))
    assert re.findall(r"^(?:step|epoch) \d+", result.stderr, re.M) == [
        "step 4",
        "epoch 1",
        "step 8",
        "epoch 2",
    ]
    assert re.search(r"Validation +top-1 \d+\.\d\d%, .* on 46 samples", result.stdout)
    assert (Path(re.search(r"Results +(.*)", result.stdout)[1]) / "model.safetensors").exists()


def test_a_terminal_gets_a_live_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    with subprocess.Popen(
        [LOCKSTEP, "train", write_job("job.yaml"), *FOR_EVER], stderr=theirs
    ) as process:
        seen = bytearray()

        def bars():
            with open(ours, "rb", buffering=0, closefd=False) as terminal:
                seen.extend(terminal.read() or b"")
            return len(set(re.findall(rb"\repoch \S+ \S{10,} ([\d,]+)/", seen)))

        try:
            wait_until(lambda: bars() >= 3)
        finally:
            process.terminate()


def test_a_dry_run_takes_one_step_and_one_batch_and_writes_nothing():
    summary = run_json("train", write_job("job.yaml"), "--dry-run")
    assert (summary["steps"], summary["eval"]["samples"]) == (1, 13)
    assert sorted(os.listdir()) == ["job.yaml", "tmp"]


def test_without_a_gpu_auto_says_why_and_cuda_is_an_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "using the CPU: " in run("train", write_job("job.yaml", device="auto")).stderr
    error = run_json("train", write_job("job.yaml", device="cuda"), code=2)["error"]
    assert re.match(r"job.yaml:\d+: device: .*NVIDIA driver", error)


def test_it_says_when_there_are_more_workers_than_shards():
    result = run("train", write_job("job.yaml", shard_size=32), "--workers", 3, "--json")
    assert json.loads(result.stdout)["workers"] == 2
    assert "a batch has 2 shards" in result.stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_a_loss_that_turns_nan_fails_the_job_at_its_step(workers):
    job = write_job("job.yaml", optimizer={"kind": "sgd", "lr": 1e38})
    summary = run_json("train", job, "--workers", workers, "--out", "run", code=1)
    assert (summary["state"], summary["steps"]) == ("FAILED", 1)
    assert "the loss became NaN at step 2" in summary["error"]
    assert summary["checkpoints"] == [1]
    assert not Path("run/model.safetensors").exists()


def test_out_never_destroys_other_work():
    job = write_job("job.yaml")
    assert "job.yaml would be overwritten" in refusal("train", job, "--out", ".")
    run("train", job, "--out", "run", "--dry-run")
    run("train", job, "--out", "run")
    weights = Path("run/model.safetensors").read_bytes()
    assert "different job" in refusal("train", job, "--out", "run", "--set", "seed=2")
    run("train", job, "--out", "run", "--dry-run")
    assert json.loads(Path("run/summary.json").read_text())["steps"] == 10
    assert "--out: cannot create" in refusal("train", job, "--out", "job.yaml/run")
    run("train", job, "--out", "run", "--workers", 2)
    assert Path("run/model.safetensors").read_bytes() == weights


def test_weights_from_data_that_has_changed_since_are_kept():
    job = write_job("job.yaml", data={"path": write_idx("data", random_split(20))})
    run("train", job, "--out", "run")
    weights = Path("run/model.safetensors").read_bytes()
    write_idx("data", random_split(20, seed=1))
    assert "model.earlier-1.safetensors" in run("train", job, "--out", "run").stderr
    assert Path("run/model.earlier-1.safetensors").read_bytes() == weights
    assert Path("run/model.safetensors").read_bytes() != weights


def test_weights_that_cannot_go_in_their_folder_are_rescued():
    job = write_job("job.yaml", epochs=300, eval={"every_epochs": 300})
    command = [LOCKSTEP, "train", job, "--out=run", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        wait_until(Path("run/job.yaml").exists)
        process.send_signal(signal.SIGSTOP)
        Path("run").rename("moved")
        Path("run").touch()
        process.send_signal(signal.SIGCONT)
        summary = json.loads(process.communicate(timeout=300)[0])
    assert process.returncode == 1
    assert "0.weight" in load_file(summary["error"].split("the weights are in ")[1])


def test_output_that_is_lost_is_a_failure():
    with open("/dev/full", "w") as full:
        assert subprocess.run([LOCKSTEP, "keys"], stdout=full, timeout=60).returncode == 1


@pytest.fixture
def training():
    """An endless run on two workers, once it is under way, and the processes below it."""
    job = write_job("job.yaml", log={"every_steps": 20})
    command = [LOCKSTEP, "train", job, "--workers=2", "--out=run", "--json", *FOR_EVER]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            next(line for line in process.stderr if line.startswith("step"))
            family = descendants(process.pid)
            assert sorted(family.values()) == ["coordinator", *["trainer"] * 2, *["worker"] * 2]
            yield process, family
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("how", "to_all"), [(signal.SIGINT, False), (signal.SIGTERM, False), (signal.SIGTERM, True)]
)
def test_a_signal_saves_and_stops_everything_cleanly(training, how, to_all):
    """Slurm and systemd signal every process."""
    process, family = training
    for pid in family if to_all else ():
        os.kill(pid, how)
    os.killpg(process.pid, how)
    summary = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, summary["state"]) == (1, "CANCELLED")
    assert json.loads(Path("run/summary.json").read_text()) == summary
    assert summary["checkpoints"] == [summary["steps"]]
    assert os.listdir("run/checkpoints") == [f"step-{summary['steps']:08}.safetensors"]
    wait_until(lambda: not any(map(is_running, family)), timeout=10)
    assert os.listdir("tmp") == []


def test_a_folder_in_use_is_refused_and_its_summary_is_live(training):
    assert "another run is writing" in refusal("train", "job.yaml", "--out=run")
    wait_until(lambda: json.loads(Path("run/summary.json").read_text())["steps"] > 0)


def test_a_killed_parent_leaves_no_orphans(training):
    process, family = training
    process.kill()
    wait_until(lambda: not any(map(is_running, family)), timeout=30)


@pytest.mark.parametrize(
    "role", in_ci(["coordinator", "server", "worker"], "coordinator", "worker")
)
def test_a_process_that_it_cannot_do_without_is_replaced(role):
    job = write_job("job.yaml", epochs=300, eval={"every_epochs": 300}, log={"every_steps": 50})
    command = [LOCKSTEP, "train", job, "--servers=1", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        next(line for line in process.stderr if line.startswith("step"))
        family = descendants(process.pid)
        os.kill(next(pid for pid in family if family[pid] == role), signal.SIGKILL)
        assert f"a {role} process was killed by SIGKILL; starting another" in process.stderr.read()
        summary = json.loads(process.stdout.read())
    assert summary["weights_sha256"] == run_json("train", job)["weights_sha256"]


def test_the_reference_page_has_every_key():
    assert run("keys").stdout.strip() in (ROOT / "docs/job-file.md").read_text()


def test_the_examples_come_with_the_program_and_edits_to_them_are_kept():
    for command, name in (("train", "mnist_mlp"), ("inspect", "mnist_mlp"), ("sweep", "sweep")):
        assert "`lockstep examples` writes" in refusal(command, f"examples/{name}.yaml")
    run("examples")
    written = {it.name: it.read_text() for it in Path("examples").iterdir()}
    assert written == {it.name: it.read_text() for it in (ROOT / "examples").iterdir()}
    Path("examples/mnist_mlp.yaml").write_text("edited")
    Path("examples/sweep.yaml").unlink()
    assert "wrote 1 file to examples, and kept" in run("examples").stdout
    assert Path("examples/mnist_mlp.yaml").read_text() == "edited"
