"""Seeded jobs that mix features, under faults. Each is refused with a reason, or ends as it should.

JOBS=200 FAULTS=12 ./dev pytest tests/test_combinations.py -n 2 -rP is the long form.
"""

import json
import math
import os
import random
from pathlib import Path

import pytest
import yaml

from tests.faults import HEARTBEAT_TIMEOUT, FaultInjector
from tests.harness import result, run, run_json
from tests.test_any_cpu import LEVELS
from tests.workloads import FORMATS, MODELS, SIDE

JOBS = int(os.environ.get("JOBS", "5"))
# For each job.
FAULTS = int(os.environ.get("FAULTS", "1"))
SEED = int(os.environ.get("SEED", "1"))

AUGMENTATIONS = {
    "plain": {},
    "crop": {"train_transforms": [{"random_crop": {"size": SIDE, "padding": 2}}]},
    "resize": {"train_transforms": [{"random_resized_crop": SIDE}, "random_horizontal_flip"]},
    "colour": {"train_transforms": [{"color_jitter": {"hue": 0.1}}, "random_erasing"]},
    "mix": {"mixup": 0.2, "cutmix": 1, "balanced": True, "threads": 2},
}
# What each choice adds to the job.
SETTINGS = {
    "optimizer": {
        "sgd": {"optimizer": {"lr": 0.001}},
        "nesterov": {"optimizer": {"lr": 0.003, "momentum": 0.9, "nesterov": True, "clip_norm": 1}},
        "adam": {"optimizer": {"kind": "adam"}, "schedule": "one_cycle", "ema": 0.9},
        "adamw": {
            "optimizer": {"kind": "adamw", "no_decay": "1d", "clip_norm": 0.5},
            "schedule": {"kind": "cosine", "warmup_steps": 4},
        },
        **{
            kind: {"optimizer": {"kind": kind, "lr": 0.001}}
            for kind in ("rmsprop", "adadelta", "adagrad", "lamb", "lion", "muon")
        },
    },
    "precision": {
        name: {"precision": name}
        for name in ("fp32", "tf32", "bf16", "fp16", "fp8_o1", "fp8_o2", "fp8_o3")
    },
    "sync": {
        "allreduce": {},
        "server": {"sync": {"kind": "parameter_server"}},
        "servers": {"sync": {"kind": "parameter_server", "servers": 2}},
        "chain": {"sync": {"order": "chain"}},
        "chain_server": {"sync": {"kind": "parameter_server", "order": "chain"}},
        "async": {"sync": {"mode": "async"}},
        "stale": {"sync": {"staleness": 2}},
        "top_k": {"sync": {"compression": "top_k"}},
        "loose": {"reproducible": False},
    },
}
AXES = SETTINGS | {
    "zero": ("zero0", "zero1"),
    "cpu": (*LEVELS, "mixed"),
    "storage": ("shared", "upload", "s3_artifacts", "s3_data"),
    "workers": ("1", "2", "3"),
}
NEED_SERVERS = {"server": 1, "servers": 2, "chain_server": 1, "async": 1, "stale": 1, "top_k": 1}
GIVE_THE_GUARANTEE_UP = {"fp8_o1", "fp8_o2", "fp8_o3", "async", "stale", "top_k", "loose"}
ANY_MODEL = {name: it for models in MODELS.values() for name, it in models.items()}


def cannot_go_together(choices):
    """Only such a job may be refused. Otherwise a lockstep that refused everything would pass."""
    kind, _ = FORMATS[choices["task"]][choices["format"]]
    sync, optimizer, is_sliced = choices["sync"], choices["optimizer"], choices["zero"] == "zero1"
    suits_fp8 = optimizer in ("sgd", "nesterov", "adamw") and not is_sliced and "chain" not in sync
    return (
        choices["model"] not in MODELS[kind]
        or (choices["precision"].startswith("fp8") and not suits_fp8)
        or (sync in NEED_SERVERS and is_sliced)
        or (sync == "servers" and optimizer in ("lamb", "muon"))
    )


def draw(count):
    """Each axis deals its choices in turn. One job in four may give up the guarantee, and half of
    those may have any model, and choices that cannot go together."""
    chance, decks = random.Random(SEED), {}

    def deal(options):
        options = tuple(options)
        decks[options] = decks.get(options) or chance.sample(options, len(options))
        return decks[options].pop()

    for number in range(count):
        may_differ, is_wild = number % 4 == 3, number % 8 == 7
        task = deal(FORMATS)
        layout = deal(FORMATS[task])
        kind, _ = FORMATS[task][layout]
        choices = {"task": task, "format": layout}
        choices["model"] = deal(ANY_MODEL if is_wild else MODELS[kind])
        choices["augmentation"] = deal(
            AUGMENTATIONS if kind == "labelled images" else
            ("plain", "crop", "resize") if kind in ("images", "masks") else ["plain"]
        )  # fmt: skip
        while "workers" not in choices or (not is_wild and cannot_go_together(choices)):
            for axis, options in AXES.items():
                choices[axis] = deal(
                    it for it in options if may_differ or it not in GIVE_THE_GUARANTEE_UP
                )
        yield pytest.param(number, choices, id="-".join([str(number), *choices.values()]))


def write_job(choices):
    """Returns its `data`."""
    Path("data").mkdir()
    data = FORMATS[choices["task"]][choices["format"]][1](choices["task"])
    job = {
        "model": ANY_MODEL[choices["model"]](),
        "data": data | AUGMENTATIONS[choices["augmentation"]],
        "batch_size": 17,
        "shard_size": 5,
        "eval": {"every_epochs": 25},
        "checkpoint": {"every_steps": 70},
        "device": "cpu",
    }
    if choices["task"] != "own_loss":
        job["task"] = choices["task"]
    for axis, options in SETTINGS.items():
        job |= options[choices[axis]]
    if choices["zero"] == "zero1":
        job["sync"] = job.get("sync", {}) | {"zero": 1}
    Path("job.yaml").write_text(yaml.safe_dump(job))
    return job["data"]


def epochs_for(model):
    """About a second of steps."""
    slow = {
        "zoo": 20,
        "unet": 40,
        "captured_unet": 40,
        "captured_tagger": 60,
        "attention": 150,
        "perceptron": 600,
        "mlp": 900,
    }
    return slow.get(model, 100 if model in MODELS["text"] | MODELS["sentences"] else 300)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("fit")
@pytest.mark.parametrize(("number", "choices"), list(draw(JOBS)))
def test_a_job_of_any_features_is_refused_or_ends_well(start_cluster, request, number, choices):
    data, storage = write_job(choices), choices["storage"]
    job = ["job.yaml", f"--set=epochs={epochs_for(choices['model'])}"]
    bucket = request.getfixturevalue("bucket") if storage.startswith("s3") else None
    flags, worker_flags = ["--workers", choices["workers"]], []
    if "path" in data and storage == "s3_data":
        worker_flags = ["--data-root", bucket.put("data")]
        flags += [f"--set=data.path={bucket / data['path']}"]
    elif "path" in data and storage == "shared":
        worker_flags = ["--data-root", "."]
    elif "path" in data:
        flags += ["--upload-data"]
    artifacts = ["--artifacts", bucket / "kept"] if bucket else []
    cluster = start_cluster("--heartbeat-timeout", HEARTBEAT_TIMEOUT, "--quiet", *artifacts)

    submitted = run("submit", *job, *flags, "--json", code=(0, 2))
    if submitted.returncode != 0:
        reason = json.loads(submitted.stdout)["error"]
        assert cannot_go_together(choices) and reason.startswith(("job.yaml:", "--set")), reason
        print("refused:", reason)
        return
    injector = FaultInjector(
        cluster,
        f"{SEED} {number}",
        int(choices["workers"]),
        NEED_SERVERS.get(choices["sync"], 0),
        worker_flags,
        LEVELS if choices["cpu"] == "mixed" else [choices["cpu"]],
        bucket,
    )
    summaries = []
    # A job may end before it has had its faults, and then runs again.
    for run_number in range(1, 10 + 3 * FAULTS):
        injector.disturb(run_number, FAULTS)
        summaries.append(run_json("watch", run_number))
        if injector.counts.total() == FAULTS:
            break
        run("submit", *job, *flags)
    cluster.close()
    assert injector.counts.total() == FAULTS

    is_reproducible = GIVE_THE_GUARANTEE_UP.isdisjoint(choices.values())
    for summary in summaries:
        assert summary["steps"] == summary["total_steps"] > 0
        assert math.isfinite(summary["eval"]["loss"])
        assert summary["reproducible"] == is_reproducible
    if is_reproducible:
        order = "{order: chain}" if "chain" in choices["sync"] else "{}"
        alone = run_json("train", *job, "--workers=1", "--threads=1", f"--set=sync={order}")
        assert [result(it) for it in summaries] == [result(alone)] * len(summaries)
    print(
        "same bits:" if is_reproducible else "ended:", len(summaries), json.dumps(injector.counts)
    )
