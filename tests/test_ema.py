"""The moving average of the weights."""

import signal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.optim import swa_utils

from tests.arrays import array_job
from tests.harness import (
    FOR_EVER,
    PAIR,
    assert_undisturbed_so_far,
    gets_further,
    in_ci,
    refusal,
    result,
    run,
    run_json,
    write_job,
)
from tests.torch_steps import torch_step


@pytest.mark.parametrize("warmup", [False, True])
def test_the_average_is_pytorchs_and_is_what_is_evaluated(warmup):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 3))
    save_file(module.state_dict(), "start")
    x, y = torch.randn(12, 4), torch.arange(12) % 3
    model = {"layers": ["flatten", {"linear": 6}, "batch_norm", {"linear": 3}], "weights": "start"}
    job = array_job(model, x, y, epochs=7, ema={"decay": 0.3, "warmup": warmup})
    summary = run_json("train", job, "--out=run")

    def blend(average, new, count):
        return average.lerp(new, 1 - (min(0.3, (1 + count) / (10 + count)) if warmup else 0.3))

    averaged = swa_utils.AveragedModel(module, avg_fn=blend)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(7):
        torch_step(module, optimizer, x, y, 4)
        averaged.update_parameters(module)
    ours = load_file("run/model.safetensors")
    torch.testing.assert_close(ours, dict(averaged.module.state_dict()), atol=2e-6, rtol=1e-5)
    assert not np.allclose(ours["3.weight"], module[3].weight.detach(), atol=1e-4)
    theirs = nn.functional.cross_entropy(averaged.eval()(x), y).item()
    assert summary["eval"]["loss"] == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize("precision", in_ci(["bf16", "fp16"], "bf16"))
def test_it_has_the_same_bits_by_any_route_and_leaves_training_alone(precision):
    # The first steps in fp16 overflow, and are skipped.
    job = write_job("job.yaml", ema=0.9, precision=precision, loss_scale=1e7)
    alone = run_json("train", job, "--out=run")
    assert run_json("train", job, "--set=ema=null")["state_hash"] == alone["state_hash"]
    run("train", job, "--set=max_steps=7", "--out=half", "--workers=2", "--servers=2")
    assert result(run_json("train", job, "--resume=half", "--workers=3")) == result(alone)
    assert result(run_json("train", job, "--workers=2", "--servers=2")) == result(alone)
    assert run_json("evaluate", "run")["eval"] == alone["eval"]
    best = max(it["eval"]["top1"] for it in (alone, run_json("evaluate", "run", "--best")))
    assert run_json("evaluate", "run", "--best")["eval"]["top1"] == best
    run("verify", "run")
    assert "ema: is not set, but was set" in refusal(
        "train", job, "--resume=half", "--set=ema=null"
    )


def test_it_survives_the_loss_of_a_worker(cluster):
    first, _ = cluster.add("worker"), cluster.add("worker")
    job = write_job("job.yaml", ema=0.9)
    name = run_json("submit", job, *FOR_EVER, *PAIR)["job"]
    gets_further(name, workers=2)
    first.signal_all(signal.SIGKILL)
    cluster.add("worker")
    gets_further(name, workers=2, recoveries=1)
    assert_undisturbed_so_far(name, job)
