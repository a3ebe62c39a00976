"""Seeded jobs that mix features. Each is refused with a reason, or ends as it should.

JOBS=200 ./dev pytest tests/test_combinations.py -n 2 is the long form.
"""

import contextlib
import math
import os
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests.harness import descendants, result, run, run_json, status_when, write_idx
from tests.pictures import COLOURS, picture, write_classes, write_shard

JOBS = int(os.environ.get("JOBS", "12"))
SEED = int(os.environ.get("SEED", "1"))
SIDE = 12

CONV = {"conv2d": {"out_channels": 8, "kernel_size": 3, "padding": 1}}
HEAD = ["flatten", {"linear": 3}]
TOKENS = [{"conv2d": {"out_channels": 8, "kernel_size": 4, "stride": 4}}, {"flatten": 2}]
ATTENTION = {"residual": {"layers": ["layer_norm", {"multihead_attention": 2}]}}
DEPTHWISE = {"conv2d": CONV["conv2d"] | {"groups": 8}}
BLOCK = {"residual": {"layers": [DEPTHWISE, {"group_norm": 2}, "silu", {"stochastic_depth": 0.2}]}}

# What each choice adds to the job, if anything.
AXES = {
    "model": {
        "mlp": {"model": {"layers": ["flatten", {"linear": 20}, "gelu", "dropout", {"linear": 3}]}},
        "convnet": {"model": {"layers": [CONV, "batch_norm", "relu", {"max_pool2d": 2}, *HEAD]}},
        "block": {"model": {"layers": [CONV, BLOCK, {"adaptive_avg_pool2d": 2}, *HEAD]}},
        "attention": {"model": {"layers": [*TOKENS, {"permute": [0, 2, 1]}, ATTENTION, *HEAD]}},
        "frozen": {"model": {"layers": [CONV, "batch_norm", "relu", *HEAD], "freeze": ["0", "1"]}},
        "zoo": {"model": {"arch": "shufflenet_v2_x0_5"}},
        "onnx": {"model": {"onnx": "model.onnx"}},
    },
    "format": {name: {} for name in ("folders", "list", "shards", "idx", "numpy", "synthetic")},
    "augmentation": {
        "none": {},
        "crop": {"train_transforms": [{"random_crop": {"size": SIDE, "padding": 2}}]},
        "resize": {"train_transforms": [{"random_resized_crop": SIDE}, "random_horizontal_flip"]},
        "colour": {"train_transforms": [{"color_jitter": {"hue": 0.1}}, "random_erasing"]},
        "mix": {"mixup": 0.2, "cutmix": 1, "balanced": True, "threads": 2},
    },
    "optimizer": {
        "sgd": {"optimizer": {"lr": 0.01}, "loss": {"label_smoothing": 0.1}},
        "nesterov": {"optimizer": {"lr": 0.003, "momentum": 0.9, "nesterov": True, "clip_norm": 1}},
        "adam": {"optimizer": {"kind": "adam"}, "schedule": "one_cycle"},
        "adamw": {
            "optimizer": {"kind": "adamw", "no_decay": "1d", "clip_norm": 0.5},
            "schedule": {"kind": "cosine", "warmup_steps": 4},
        },
    },
    "precision": {
        name: {"precision": name}
        for name in ("fp32", "tf32", "bf16", "fp16", "fp8_o1", "fp8_o2", "fp8_o3")
    },
    "sync": {
        "allreduce": {},
        "server": {"sync": "parameter_server"},
        "servers": {"sync": {"kind": "parameter_server", "servers": 2}},
        "chain": {"sync": {"order": "chain"}},
        "zero": {"sync": {"zero": 1}},
        "async": {"sync": {"mode": "async"}},
        "stale": {"sync": {"staleness": 2}},
        "top_k": {"sync": {"compression": "top_k"}},
        "loose": {"reproducible": False},
    },
    "workers": {str(count): {"workers": {"min": 1, "max": count}} for count in (1, 2, 3)},
    "fault": {name: {} for name in ("none", "worker", "trainer", "server", "coordinator", "pause")},
}
GIVE_THE_GUARANTEE_UP = {"fp8_o1", "fp8_o2", "fp8_o3", "async", "stale", "top_k", "loose"}


def draw(count):
    """Every choice comes up equally often, except that every other job keeps the guarantee."""
    chance, decks = random.Random(SEED), {}
    for number in range(count):
        choices = {}
        for axis, options in AXES.items():
            allowed = tuple(it for it in options if number % 2 or it not in GIVE_THE_GUARANTEE_UP)
            decks[allowed] = decks.get(allowed) or chance.sample(allowed, len(allowed))
            choices[axis] = decks[allowed].pop()
        yield pytest.param(choices, id="-".join([str(number), *choices.values()]))


def write_data(layout):
    """Returns the job's `data`, and the number of channels."""
    if layout == "synthetic":
        return {"synthetic": {"shape": [3, SIDE, SIDE], "classes": 3, "samples": 45}}, 3
    if layout in ("idx", "numpy"):
        images = np.stack([picture(name, seed) for name in COLOURS for seed in range(15)])
        labels = np.arange(45) // 15
        if layout == "idx":
            return {"path": write_idx("data", (images[..., 0], labels))}, 1
        Path("data").mkdir()
        np.save("data/x_train", images)
        np.save("data/y_train", labels)
        return {"path": "data"}, 3
    written = write_classes("data", 15)
    Path("list.csv").write_text("".join(f"{file};{name}\n" for file, name in written))
    write_shard("shard.tar", written)
    return {"path": {"folders": "data", "list": "list.csv", "shards": "shard.tar"}[layout]}, 3


def write_onnx(channels):
    torch.manual_seed(0)
    nn = torch.nn
    front = (nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.Hardswish(), nn.Dropout(0.2))
    torch.onnx.export(
        nn.Sequential(*front, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(100, 3)),
        torch.zeros(2, channels, SIDE, SIDE),
        "model.onnx",
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
    )


def strike(cluster, job, fault):
    if fault == "pause":
        # It may have ended meanwhile.
        run("pause", job, code=(0, 1))
        run("resume", job, code=(0, 1))
    elif fault == "coordinator":
        cluster.coordinator.stop(signal.SIGKILL)
        cluster.start_coordinator(cluster.coordinator.address)
    elif fault == "trainer":
        for pid in descendants(cluster.alive("worker")[0].process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    elif fault != "none":
        cluster.alive(fault)[0].stop(signal.SIGKILL)
        cluster.add(fault, *(["--data-root", "."] if fault == "worker" else []))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("choices", list(draw(JOBS)))
def test_a_job_of_any_features_is_refused_or_ends_well(cluster, choices):
    data, channels = write_data(choices["format"])
    epochs = 3 if choices["model"] == "zoo" else 120
    job = {"batch_size": 17, "shard_size": 5, "epochs": epochs, "device": "cpu"}
    job |= {"eval": {"every_epochs": 25}, "checkpoint": {"every_steps": 70}}
    for axis, choice in choices.items():
        (data if axis == "augmentation" else job).update(AXES[axis][choice])
    Path("job.yaml").write_text(yaml.safe_dump(job | {"data": data}))
    if choices["model"] == "onnx":
        write_onnx(channels)
    for _ in range(int(choices["workers"])):
        cluster.add("worker", "--data-root", ".")
    for _ in range(1 + (choices["sync"] == "servers")):
        cluster.add("server")

    submitted = run_json("submit", "job.yaml", code=(0, 2))
    if submitted["error"]:
        assert (choices["model"], channels) == ("zoo", 1) or "fp8" in choices["precision"]
        assert submitted["error"].startswith("job.yaml:")
        return
    status_when("1", lambda summary: summary["steps"] > 0)
    strike(cluster, "1", choices["fault"])
    summary = run_json("watch", "1")
    assert summary["steps"] == summary["total_steps"] > 0
    assert math.isfinite(summary["eval"]["loss"])
    assert summary["reproducible"] == GIVE_THE_GUARANTEE_UP.isdisjoint(choices.values())
    if summary["reproducible"]:
        order = "{order: chain}" if choices["sync"] == "chain" else "{}"
        alone = run_json("train", "job.yaml", "--workers", 1, "--set", f"sync={order}")
        assert result(summary) == result(alone)
