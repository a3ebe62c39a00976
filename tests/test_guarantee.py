"""The same weights to the bit, whoever computes them."""

import hashlib
import os
import signal
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

from tests.harness import descendants, run, run_json, status_when, wait_until, write_idx, write_job

# Long enough to be interrupted, even on a fast machine.
LONG = ("--set", "epochs=400", "--set", "eval.every_epochs=100")


def result(summary):
    return summary["weights_sha256"], summary["train_loss"], summary["eval"], summary["steps"]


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


@pytest.mark.parametrize("workers", [1, 2, 3, 5])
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


def trainer_of(worker):
    return wait_until(lambda: next(iter(descendants(worker.process.pid)), None))


def test_a_job_that_loses_processes_ends_with_the_same_bits(start_cluster):
    job = write_job("job.yaml", workers={"min": 1, "max": 4})
    expected = run_json("train", job, "--workers", 1, *LONG)
    cluster = start_cluster("--heartbeat-timeout", 4)
    workers = [cluster.add("worker") for _ in range(4)]
    server = cluster.add("server")
    run("submit", job, *LONG)

    def once_under_way(generation):
        return status_when("1", lambda s: s["recoveries"] >= generation and s["steps"] > 0)

    once_under_way(0)
    os.kill(trainer_of(workers[0]), signal.SIGKILL)
    once_under_way(1)
    workers[1].stop(signal.SIGKILL)
    once_under_way(2)
    for pid in (trainer_of(workers[2]), workers[2].process.pid):
        os.kill(pid, signal.SIGSTOP)
    once_under_way(3)
    workers[2].process.send_signal(signal.SIGCONT)
    server.stop(signal.SIGKILL)
    assert result(run_json("watch", "1")) == result(expected)
    assert f"/{workers[2].process.pid} stopped sending heartbeats" in run("watch", "1").stderr


def test_training_goes_on_while_the_coordinator_is_down(cluster):
    job = write_job("job.yaml", workers={"min": 2})
    expected = run_json("train", job, "--workers", 1, *LONG)
    worker, _, _ = (cluster.add(role) for role in ("worker", "worker", "server"))
    run("submit", job, *LONG)
    status_when("1", lambda summary: summary["steps"] > 0)
    cluster.coordinator.stop(signal.SIGKILL)
    steps = ("lockstep_train_steps", "1")
    wait_until(lambda: worker.metrics()[steps] == expected["steps"], timeout=300)
    cluster.start_coordinator(cluster.coordinator.address)
    summary = run_json("watch", "1")
    assert result(summary) == result(expected)
    assert summary["recoveries"] == 0
