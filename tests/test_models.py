"""Whole jobs beside float64 PyTorch, run shard by shard from the same weights."""

import copy
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file
from torch.nn import functional

from bench.torch_model import build_model, build_optimizer, input_shape, load_job, transform
from tests.harness import AWKWARD_JOB, ROOT, random_split, run_json, write_idx
from tests.torch_steps import assert_same_update, torch_step


def as_tensors(job, split):
    images, labels = map(torch.from_numpy, split)
    return transform(job, images.unsqueeze(1).double() / 255), labels


def without_dropout(job):
    layers = [
        {"dropout": {"p": 0}} if "dropout" in layer else layer for layer in job["model"]["layers"]
    ]
    return job | {"model": {"layers": layers, "weights": "start.safetensors"}}


def train_both(job, train, test):
    """Checks the summary, and returns the state at the start, after lockstep, and after PyTorch."""
    job = without_dropout(job) | {"epochs": 1, "device": "cpu"}
    job["data"] = {
        "path": write_idx("data", train, test),
        "shuffle": False,
        "transforms": job["data"].get("transforms", []),
    }
    torch.manual_seed(1)
    model = build_model(job, input_shape(job, (1, *train[0].shape[1:])))
    save_file(model.state_dict(), "start.safetensors")
    start = copy.deepcopy(model.double().state_dict())
    Path("job.yaml").write_text(yaml.safe_dump(job))
    summary = run_json("train", "job.yaml", "--out", "run")

    settings = dict(job["optimizer"])
    clip_norm = settings.pop("clip_norm", None)
    optimizer = build_optimizer({"optimizer": settings}, model.parameters())
    images, labels = as_tensors(job, train)
    for x, y in zip(images.split(job["batch_size"]), labels.split(job["batch_size"]), strict=True):
        loss = torch_step(model, optimizer, x, y, job["shard_size"], clip_norm=clip_norm)
    assert summary["train_loss"] == pytest.approx(loss, rel=1e-4)
    theirs = copy.deepcopy(model.state_dict())

    ours = load_file("run/model.safetensors")
    model.load_state_dict(ours, strict=True)
    images, labels = as_tensors(job, test)
    logits = model.eval()(images)
    hits = logits.topk(5).indices == labels[:, None]
    assert summary["eval"] == pytest.approx(
        {
            "samples": len(labels),
            "loss": functional.cross_entropy(logits, labels).item(),
            "top1": hits[:, 0].double().mean().item(),
            "top5": hits.any(1).double().mean().item(),
        },
        rel=1e-5,
    )
    return start, ours, theirs


@pytest.mark.parametrize("name", ["mlp", "lenet_bn", "convnet"])
def test_an_example_takes_pytorchs_step(name):
    job = load_job(ROOT / f"examples/mnist_{name}.yaml")
    job |= {"optimizer": {"kind": "sgd", "lr": 0.1}, "batch_size": 110, "shard_size": 32}
    assert_same_update(*train_both(job, random_split(110, 28), random_split(70, 28, seed=1)))


def test_several_steps_with_a_short_batch_and_batch_norm_on_a_flattened_image():
    job = copy.deepcopy(AWKWARD_JOB) | {"optimizer": {"kind": "sgd", "lr": 0.02, "momentum": 0.9}}
    job["model"]["layers"][8:8] = ["batch_norm"]
    job["model"]["layers"][3]["conv2d"] |= {"kernel_size": [3, 2], "stride": [1, 2]}
    assert_same_update(*train_both(job, random_split(53 * 2 + 21), random_split(30, seed=1)))


def test_clipping_is_clip_grad_norm():
    job = AWKWARD_JOB | {
        "optimizer": {"kind": "sgd", "lr": 0.5, "weight_decay": 1e-3, "clip_norm": 0.05}
    }
    assert_same_update(*train_both(job, random_split(53 * 2), random_split(30, seed=1)))


def test_a_shard_of_one_value_leaves_the_running_statistics_to_the_others():
    train = random_split(9, 2)
    job = AWKWARD_JOB | {
        "model": {"layers": ["flatten", {"batch_norm": {"momentum": 1}}, {"linear": 10}]},
        "data": {"path": write_idx("data", train), "shuffle": False},
        "shard_size": 4,
        "epochs": 1,
    }
    Path("job.yaml").write_text(yaml.safe_dump(job))
    run_json("train", "job.yaml", "--out", "run")
    ours = load_file("run/model.safetensors")
    shards = (torch.from_numpy(train[0][:8]) / 255).view(2, 4, 4)
    torch.testing.assert_close(ours["1.running_mean"], shards.mean(1).mean(0))
    torch.testing.assert_close(ours["1.running_var"], shards.var(1).mean(0))
