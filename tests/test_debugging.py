"""Logs, a loss that is not finite, and replay."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from bench.torch_model import build_model
from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    curves,
    gets_further,
    refusal,
    run,
    run_json,
    write_job,
)
from tests.images import SMALL_MODEL, as_batch, image_job, write_classes
from tests.torch_steps import torch_step


def test_logs_have_a_crashed_trainers_last_words(cluster):
    healthy, crashing = cluster.add("worker"), cluster.add("worker")
    job = run_json("submit", write_job("job.yaml", workers={"max": 2}), *FOR_EVER)["job"]
    gets_further(job, workers=2)
    with subprocess.Popen([LOCKSTEP, "logs", job, "-f"], stdout=subprocess.PIPE, text=True) as it:
        os.kill(crashing.trainer(), signal.SIGABRT)
        gets_further(job, recoveries=1)
        run("cancel", job)
        followed = it.communicate(timeout=60)[0]
    assert followed == run("logs", job).stdout
    assert re.search(rf"/{crashing.process.pid} \| .*SIGABRT received", followed)
    assert "coordinator  interrupted: the trainer was killed by SIGABRT" in followed
    own = run_json("logs", job, "--worker", healthy.process.pid)
    assert own
    assert not [line for line in own if "SIGABRT" in line["text"]]


def test_following_the_logs_ends_when_the_job_is_out_of_time(cluster):
    cluster.add("worker")
    run("submit", write_job("job.yaml", max_seconds=1), *FOR_EVER)
    followed = run("logs", "1", "--follow", timeout=60).stdout
    assert run_json("status", "1")["state"] == "PAUSED"
    assert followed == run("logs", "1").stdout


# Decay this strong multiplies the weights by -9 at each step, until a product overflows.
EXPLODING = {
    "model": {"layers": ["flatten", {"linear": 8}, "relu", {"linear": 10}]},
    "optimizer": {"lr": 1, "weight_decay": 10},
    "epochs": 20,
    "eval": {"every_epochs": 20},
}


@pytest.mark.parametrize("flags", [(), ("--workers=3",), ("--workers=2", "--servers=2")])
def test_divergence_is_traced_to_its_operator_and_the_last_good_state_is_kept(flags):
    job = write_job("job.yaml", **EXPLODING)
    failed = run_json("train", job, *flags, "--out=run", code=1)
    pattern = (
        r"not finite was (\w+ of layer \d|cross_entropy) in step (\d+), shard \d \((sample \d+)"
    )
    operator, step, sample = re.search(pattern, failed["error"]).groups()
    step = int(step)
    assert step > 3
    assert failed["checkpoints"] == [step - 1]
    kept = load_file(f"run/checkpoints/step-{step - 1:08}.safetensors")
    assert all(tensor.isfinite().all() for tensor in kept.values())

    replayed = run_json("replay", "run", "--step", step)
    assert replayed["from_step"] == step - 1
    assert replayed["first_not_finite"].startswith(operator)
    assert sample in [shard[0] for shard in replayed["samples"]]
    before = run_json("replay", "run", "--step", step - 1)
    assert (before["from_step"], before["first_not_finite"]) == (0, "")


def test_an_update_that_overflows_names_its_tensor():
    job = write_job("job.yaml", **EXPLODING | {"optimizer": {"lr": 1e-30, "weight_decay": 1e31}})
    assert "was the update of 3.weight in step 10" in run_json("train", job, code=1)["error"]


def test_a_compressed_job_that_diverges_blames_no_operator():
    sync = {"compression": {"kind": "bf16"}}
    job = write_job("job.yaml", **EXPLODING, sync=sync)
    failed = run_json("train", job, "--workers=2", "--servers=1", code=1)
    # One worker alone would take other steps, so a replay would prove nothing.
    assert re.fullmatch(
        r"the loss became \w+ at step \d+; try a lower optimizer.lr", failed["error"]
    )


def test_a_step_is_replayed_to_the_bit():
    job = write_job(
        "job.yaml", checkpoint={"every_steps": 4, "keep": "all"}, eval={"every_epochs": 2}
    )
    summary = run_json("train", job, "--workers=3", "--out=run")
    losses = [row["loss"] for row in curves(summary["job"], "--local")]
    for step, start in ((1, 0), (4, 0), (7, 4), (10, 8)):
        replayed = run_json("replay", "run", "--step", step)
        assert (replayed["from_step"], replayed["exact"]) == (start, True)
        assert np.float32(replayed["loss"]) == np.float32(losses[step - 1])
    assert replayed["weights_sha256"] == summary["weights_sha256"]
    assert "batch_norm" in run("replay", "run", "--step=3").stdout
    assert "from 1 to 10" in refusal("replay", "run", "--step=11")

    run("train", job, "--resume=run", "--set=epochs=3", "--set=optimizer.lr=0.1")
    assert run_json("replay", "run", "--step=10")["weights_sha256"] == summary["weights_sha256"]
    assert run_json("replay", "run", "--step=11")["from_step"] == 10
    Path("run/checkpoints/step-00000010.safetensors").unlink()
    assert "optimizer.lr" in refusal("replay", "run", "--step=11")


@pytest.mark.parametrize("flags", [(), ("--workers=2",), ("--workers=2", "--servers=2")])
def test_statistics_the_image_and_the_gradients_norm_are_pytorchs(flags):
    images, labels = as_batch(write_classes("data", 4))
    torch.manual_seed(0)
    model = build_model({"model": SMALL_MODEL}, (3, 12, 12))
    save_file(model.state_dict(), "start.safetensors")
    job = image_job("data", {"holdout": 0, "shuffle": False}, epochs=1)
    summary = run_json("train", job, *flags, "--set=model.weights=start.safetensors", "--out=run")
    replayed = run_json("replay", "run", "--step=1")

    ours, theirs = replayed["outputs"][1], model.double()[0](images)
    figures = [theirs.mean(), theirs.std(correction=0), theirs.min(), theirs.max()]
    assert [ours[key] for key in ("mean", "deviation", "lowest", "highest")] == pytest.approx(
        [figure.item() for figure in figures], rel=1e-4
    )
    torch_step(model, torch.optim.SGD(model.parameters(), 0), images, labels, 4)
    norm = torch.nn.utils.get_total_norm([tensor.grad for tensor in model.parameters()])
    assert summary["gradient_norm"] == pytest.approx(norm.item(), rel=1e-3)

    sheet = np.asarray(Image.open("run/step-1.png"))
    tiles = [
        sheet[2 + 14 * row :, 2 + 14 * column :][:12, :12]
        for row in range(3)
        for column in range(4)
    ]
    assert [tile.mean((0, 1)).argmax() for tile in tiles] == (2 - labels).tolist()
    assert replayed["samples"][1][0].endswith("green/000.png")
