"""The same weights to the bit, whoever computes them."""

import hashlib
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

from tests.harness import in_ci, result, run, run_json, write_idx, write_job


def test_workers_servers_and_threads_change_nothing():
    job = write_job("job.yaml")
    expected = run_json("train", job, "--threads", 1, "--out", "run")
    weights = Path("run/model.safetensors").read_bytes()
    assert expected["weights_sha256"] == hashlib.sha256(weights).hexdigest()
    for workers in (1, 2, 3, 5):
        for threads in (1, 2, 5):
            summary = run_json("train", job, "--workers", workers, "--threads", threads)
            assert summary["workers"] == workers
            assert result(summary) == result(expected), (workers, threads)
    for workers, servers in ((1, 1), (3, 2), (7, 3)):
        summary = run_json("train", job, "--workers", workers, "--servers", servers)
        assert summary["servers"] == servers
        assert result(summary) == result(expected), (workers, servers)


@pytest.mark.parametrize("workers", in_ci([1, 2, 3, 5], 1, 3))
def test_shards_add_up_in_the_fixed_tree(workers):
    """Agreeing with each other is not enough: this pins the order itself.

    With zero weights and two classes, a shard of one sample has the gradient +-pixel / 14, whose
    bits can be read off a one-step run on that sample alone among black ones.
    """
    pixels = torch.randint(1, 256, (7, 8, 8), generator=torch.Generator().manual_seed(0))
    labels = [0, 1, 1, 0, 1, 0, 0]
    save_file({"1.weight": torch.zeros(2, 64)}, "zero.safetensors")

    def step(images, name, *flags):
        job = {
            "model": {
                "layers": ["flatten", {"linear": {"out_features": 2, "bias": False}}],
                "weights": "zero.safetensors",
            },
            "data": {"path": write_idx(f"{name}-data", (images, labels)), "shuffle": False},
            "optimizer": {"lr": 1},
            "batch_size": 7,
            "shard_size": 1,
            "device": "cpu",
        }
        Path("job.yaml").write_text(yaml.safe_dump(job))
        run("train", "job.yaml", "--out", name, *flags)
        return load_file(f"{name}/model.safetensors")["1.weight"]

    g = [step(pixels * (torch.arange(7) == i).view(7, 1, 1), f"alone{i}") for i in range(7)]
    together = step(pixels, "together", "--workers", workers)
    assert torch.equal(together, ((g[0] + g[1]) + (g[2] + g[3])) + ((g[4] + g[5]) + g[6]))
    assert not torch.equal(together, sum(g))
    assert not torch.equal(together, (g[0] + (g[1] + g[2])) + ((g[3] + g[4]) + (g[5] + g[6])))


def test_clipping_and_either_way_of_syncing_change_nothing():
    job = write_job("job.yaml", optimizer={"kind": "adam", "lr": 0.003, "clip_norm": 0.3})
    expected = run_json("train", job)
    for flags, transport in (
        (("--workers", 3), "shared memory"),
        (("--workers", 3, "--servers", 4), "grpc"),
    ):
        summary = run_json("train", job, *flags)
        assert result(summary) == result(expected)
        assert (summary["transport"], summary["shards_by_worker"]) == (transport, [2, 2, 3])
    assert result(run_json("train", job, "--set", "optimizer.clip_norm=99")) != result(expected)


@pytest.mark.full
def test_ucx_variables_reach_the_trainers(monkeypatch):
    job = write_job("job.yaml")
    monkeypatch.setenv("UCX_TLS", "tcp,self")
    summary = run_json("train", job, "--workers", 2)
    assert summary["transport"] == "ucc (UCX_TLS=tcp,self)"
    assert result(summary) == result(run_json("train", job))
    monkeypatch.setenv("UCX_TLS", "no_such_transport")
    assert "UCX_ variables" in run_json("train", job, "--workers", 2, code=1)["error"]


@pytest.mark.parametrize(
    "setting", ["reproducible=false", "sync.mode=async", "sync.compression=top_k"]
)
def test_the_summary_says_when_it_does_not_hold(setting):
    summary = run_json("train", write_job("job.yaml"), "--workers", 2, "--set", setting)
    assert (summary["state"], summary["reproducible"]) == ("SUCCEEDED", False)
    assert summary["not_reproducible_because"] == setting.replace("=", " is ")


@pytest.mark.parametrize("flags", [("--workers", 3), ("--workers", 3, "--set", "sync.mode=async")])
def test_each_sample_trains_once_an_epoch_when_they_do_not_divide_evenly(flags):
    """Sample i lights pixel i alone, so its first use moves a zero weight by a known amount."""
    save_file({"1.weight": torch.zeros(2, 64)}, "zero.safetensors")
    images = 255 * torch.eye(64)[:47].view(47, 8, 8)
    layers = ["flatten", {"linear": {"out_features": 2, "bias": False}}]
    job = write_job(
        "job.yaml",
        model={"layers": layers, "weights": "zero.safetensors"},
        data={"path": write_idx("data", (images, [0] * 47))},
        optimizer={"lr": 1},
        batch_size=20,
        shard_size=3,
        epochs=1,
    )
    assert run_json("train", job, "--out", "run", *flags)["eval"]["samples"] == 47
    moved = load_file("run/model.safetensors")["1.weight"][0].sort().values
    assert moved.tolist() == pytest.approx([0] * 17 + [0.5 / 20] * 40 + [0.5 / 7] * 7)
