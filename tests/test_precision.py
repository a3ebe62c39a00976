"""The narrow formats beside PyTorch's, and whole jobs in each precision."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.harness import (
    FOR_EVER,
    ROOT,
    assert_undisturbed_so_far,
    gets_further,
    result,
    run_json,
    wait_until,
    write_job,
)
from tests.probe import run_probe

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
OVERFLOWING = {
    "precision": "fp16",
    "loss_scale": {"init_scale": 2e5, "growth_interval": 2},
    "optimizer": {"kind": "adamw", "lr": 0.003, "clip_norm": 1},
}


def awkward_floats():
    """Every pattern of the upper half, alone and with lower halves at and beside each tie."""
    upper = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32) << 16
    ties = [1 << bit for bit in (12, 13, 14, 15)] + [0x3000, 0]
    lower = torch.tensor([(tie + off) & 0xFFFF for tie in ties for off in (-1, 0, 1)])
    return (upper[:, None] | lower.int()).flatten().view(torch.float32)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bf16", torch.bfloat16), ("fp16", torch.float16), ("e4m3", E4M3), ("e5m2", E5M2)],
)
def test_a_format_rounds_as_pytorch_does(name, dtype):
    values = awkward_floats()
    (ours,) = run_probe("round", {"0": values}, format=name)
    theirs = values.to(dtype).float()
    assert torch.equal(ours.isnan(), theirs.isnan())
    assert torch.equal(ours.nan_to_num().view(torch.int32), theirs.nan_to_num().view(torch.int32))


def test_tf32_has_the_digits_of_fp16():
    values = awkward_floats()
    values = values[(values.abs() > 1e-4) & (values.abs() < 6e4)]
    assert torch.equal(run_probe("round", {"0": values}, format="tf32")[0], values.half().float())


def scaled(tensor, dtype):
    scale = 2 ** torch.log2(torch.finfo(dtype).max / tensor.abs().max()).floor()
    return (tensor * scale).to(dtype).double() / scale


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_an_fp8_layer_scales_each_factor_as_a_whole(backend):
    torch.manual_seed(0)
    x, weight, dy = 40 * torch.randn(7, 33), torch.randn(10, 33) / 90, torch.randn(7, 10) / 1e7
    (y,) = run_probe("linear", {"0": x, "1": weight}, backend, fp8=True)
    (dx,) = run_probe("linear_input_grad", {"0": dy, "1": weight}, backend, fp8=True)
    torch.testing.assert_close(y, (scaled(x, E4M3) @ scaled(weight, E4M3).T).float())
    torch.testing.assert_close(dx * 1e9, (scaled(dy, E5M2) @ scaled(weight, E4M3) * 1e9).float())


@pytest.mark.parametrize("settings", [{"precision": "bf16"}, OVERFLOWING], ids=["bf16", "fp16"])
def test_workers_and_servers_give_a_lone_workers_bits(settings):
    job = write_job("job.yaml", **settings)
    alone = run_json("train", job)
    assert alone["reproducible"]
    assert (0 < alone["skipped_steps"] < alone["steps"]) == (settings is OVERFLOWING)
    for flags in (("--workers", 3), ("--workers", 2, "--servers", 3)):
        together = run_json("train", job, *flags)
        assert result(together) == result(alone)
        assert together["loss_scale"] == alone["loss_scale"]
        assert together["skipped_steps"] == alone["skipped_steps"]


@pytest.mark.parametrize(
    ("pixel", "settings"),
    [
        (40_000, {"precision": "fp16", "loss_scale": 10}),
        (40_000, {"precision": "fp16", "loss_scale": 10, "sync": "parameter_server"}),
        (400_000, {"sync": {"compression": "fp16"}}),
    ],
    ids=["allreduce", "server", "compression"],
)
def test_a_sum_of_fp16_gradients_may_pass_the_largest_fp16(pixel, settings):
    """Each of four workers has a gradient of 50,000."""
    Path("data").mkdir()
    for split in ("train", "test"):
        np.save(f"data/x_{split}", np.float32([[pixel], [-pixel]] * 2))
        np.save(f"data/y_{split}", [0, 1] * 2)
    save_file({"1.weight": torch.zeros(2, 1), "1.bias": torch.zeros(2)}, "zeros.safetensors")
    job = {"model": {"layers": ["flatten", {"linear": 2}], "weights": "zeros.safetensors"}}
    job |= {"data": {"path": "data"}, "optimizer": {"lr": 2 / pixel}, "max_steps": 1}
    file = write_job("job.yaml", shard_size=1, **job, **settings)
    assert run_json("train", file, "--workers", 4, "--out", "run")["skipped_steps"] == 0
    weight = load_file("run/model.safetensors")["1.weight"]
    assert weight.flatten().tolist() == pytest.approx([1, -1], rel=1e-3)


def test_the_loss_scale_survives_the_loss_of_a_worker_and_is_a_metric(cluster):
    workers = [cluster.add("worker") for _ in range(2)]
    for _ in range(2):
        cluster.add("server")
    sync = {"kind": "parameter_server", "servers": 2}
    file = write_job("job.yaml", **OVERFLOWING, workers={"max": 2}, sync=sync)
    job = run_json("submit", file, *FOR_EVER)["job"]
    gets_further(job, workers=2)
    workers[0].signal_all(9)
    gets_further(job, workers=1)
    assert workers[1].metrics()["lockstep_train_loss_scale", job] > 0
    assert_undisturbed_so_far(job, file)


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(("precision=fp8_o2", "--workers", 3), marks=pytest.mark.full),
        pytest.param(("precision=fp8_o3", "--workers", 2, "--servers", 2), marks=pytest.mark.full),
        pytest.param(
            ("precision=fp8_o1", "--workers", 2, "--set", "sync={mode: async, compression: bf16}"),
            marks=pytest.mark.full,
        ),
        ("precision=fp16", "--workers", 2, "--set", "sync={mode: async, servers: 2}"),
    ],
    ids=lambda flags: flags[0],
)
def test_a_distributed_job_learns(flags):
    job = (ROOT / "examples/mnist_mlp.yaml", "--set", "data.dataset=generated_digits")
    short = ("--set", "max_steps=300", "--set", "shard_size=16", "--set", "device=cpu")
    plain = run_json("train", *job, *short)
    narrow = run_json("train", *job, *short, "--set", *flags)
    assert not narrow["reproducible"]
    assert narrow["eval"]["loss"] == pytest.approx(plain["eval"]["loss"], rel=0.1)


@pytest.mark.parametrize("sync", ["allreduce", "parameter_server"])
def test_fp8_gradients_take_a_quarter_of_the_bytes(cluster, sync):
    worker = cluster.add("worker")
    cluster.add("worker")
    cluster.add("server")
    model = {"layers": ["flatten", {"linear": 500}, {"linear": 10}]}
    file = write_job("job.yaml", model=model, precision="fp8_o2", workers={"min": 2}, sync=sync)
    job = run_json("submit", file, *FOR_EVER)["job"]
    gets_further(job, workers=2)
    steps = ("lockstep_train_step_seconds_count", job)
    seen = wait_until(lambda: (m := worker.metrics()).get(steps, 0) > 100 and m)
    weights = 300 * 500 + 500 * 10
    assert 0.9 < seen["lockstep_train_sent_bytes_total", job] / seen[steps] / weights < 1.2


def test_fp8_o2_halves_the_examples_state_and_its_weights_can_be_used():
    job = (ROOT / "examples/mnist_convnet.yaml", "--set", "data.dataset=generated_digits")
    short = ("--set", "max_steps=3", "--set", "eval={batch_size: 64, max_batches: 2}")
    plain = run_json("train", *job, *short)
    narrow = run_json("train", *job, *short, "--set", "precision=fp8_o2", "--out", "run")
    assert narrow["training_state_bytes"] <= plain["training_state_bytes"] / 2
    assert run_json("evaluate", "run")["eval"] == narrow["eval"]
    assert run_json("replay", "run", "--step", 2)["loss"] > 0
