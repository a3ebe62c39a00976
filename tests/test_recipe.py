"""Schedules, losses, sampling and stopping."""

import copy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.optim import lr_scheduler

from bench.torch_model import build_model
from tests.harness import AWKWARD_JOB, ROOT, result, run, run_json
from tests.images import SMALL_MODEL, as_batch, image_job, write_classes
from tests.probe import run_probe
from tests.torch_steps import assert_same_update, torch_step


def warm_cosine(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, 0.01, total_iters=10),
        lr_scheduler.CosineAnnealingLR(optimizer, 30, 0.002),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [10])


@pytest.mark.filterwarnings("ignore:.*scheduler.step")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("cosine", lambda it: lr_scheduler.CosineAnnealingLR(it, 40)),
        ({"kind": "cosine", "warmup_epochs": 2, "min_lr": 0.002}, warm_cosine),
        ({"warmup_steps": 7}, lambda it: lr_scheduler.LinearLR(it, 0.01, total_iters=7)),
        (
            {"kind": "multi_step", "milestones": [2, 5], "gamma": 0.3},
            lambda it: lr_scheduler.MultiStepLR(it, [10, 25], 0.3),
        ),
        ("one_cycle", lambda it: lr_scheduler.OneCycleLR(it, 0.1, 40, cycle_momentum=False)),
    ],
    ids=["cosine", "warm cosine", "warm-up", "multi-step", "one cycle"],
)
def test_a_schedule_is_pytorchs(ours, theirs):
    job = AWKWARD_JOB | {"optimizer": {"lr": 0.1}, "schedule": ours, "epochs": 8}
    (rates,) = run_probe("rates", job=job, steps_per_epoch=5)
    schedule = theirs(torch.optim.SGD([torch.zeros(1)], 0.1))
    assert len(rates) == 40
    for rate in rates.tolist():
        assert rate == pytest.approx(schedule.get_last_lr()[0], rel=1e-9)
        schedule.step()


def unequal_classes():
    return write_classes("data", 2, ["blue"]) + write_classes("data", 5, ["green", "red"])


@pytest.mark.parametrize(
    ("loss", "weights"),
    [
        ({"class_weights": [3, 0.5, 1]}, [3, 0.5, 1]),
        ({"balanced": True, "label_smoothing": 0.2}, [2, 0.8, 0.8]),
    ],
)
def test_class_weights_are_pytorchs(loss, weights):
    images, labels = as_batch(unequal_classes())
    torch.manual_seed(0)
    model = build_model({"model": SMALL_MODEL}, (3, 12, 12))
    save_file(model.state_dict(), "start.safetensors")
    start = copy.deepcopy(model.double().state_dict())
    job = image_job(
        "data", {"holdout": 0, "shuffle": False}, loss=loss, optimizer={"lr": 0.1}, epochs=1
    )
    summary = run_json("train", job, "--set=model.weights=start.safetensors", "--out=run")
    options = {
        "weight": images.new_tensor(weights),
        "label_smoothing": loss.get("label_smoothing", 0),
    }
    theirs = torch_step(
        model, torch.optim.SGD(model.parameters(), 0.1), images, labels, 4, **options
    )
    assert summary["train_loss"] == pytest.approx(theirs, rel=1e-5)
    assert_same_update(start, load_file("run/model.safetensors"), model.state_dict())


@pytest.mark.full
def test_the_guarantee_holds_through_the_whole_recipe():
    write_classes("data", 9, size=(40, 30), extension="jpg")
    Path("data/red/004.jpg").write_text("corrupt")
    data = {
        "train_transforms": [
            {"random_resized_crop": 24},
            {"random_crop": {"size": 24, "padding": 2}},
            "random_horizontal_flip",
            {"color_jitter": {"brightness": 0.3, "hue": 0.1}},
            "random_erasing",
        ],
        "eval_transforms": [{"resize": 26}, {"center_crop": 24}],
        "mixup": 0.4,
        "cutmix": 1,
        "balanced": True,
        "skip_corrupt": True,
    }
    job = image_job(
        "data",
        data,
        model={"arch": "resnet18", "freeze": ["layer2", "layer4"]},
        loss={"label_smoothing": 0.1, "class_weights": [1, 2, 3]},
        optimizer={
            "kind": "adamw",
            "no_decay": "1d",
            "clip_norm": 1,
            "groups": [{"match": "fc", "lr": 0.01}],
        },
        schedule={"kind": "cosine", "warmup_steps": 2},
    )
    alone = run_json("train", job)
    assert alone["reproducible"]
    assert result(run_json("train", job, "--workers=3", "--set=data.threads=3")) == result(alone)
    run("train", job, "--set=max_steps=3", "--out=part")
    rest = run_json("train", job, "--resume=part", "--workers=2", "--servers=2", "--out=rest")
    assert result(rest) == result(alone)
    assert rest["skipped_images"] == alone["skipped_images"]
    assert result(run_json("train", job, "--set=data.mixup=0")) != result(alone)


@pytest.mark.parametrize("flags", [(), ("--workers=2", "--servers=1")])
def test_early_stopping_ends_the_job_and_the_best_weights_are_kept(flags):
    write_classes("data")
    job = image_job("data", {"holdout": 0.3}, epochs=50, early_stopping=3)
    summary = run_json("train", job, "--out=run", *flags)
    assert summary["stopped_early"]
    assert summary["state"] == "SUCCEEDED"
    best = run_json("evaluate", "run", "--best")
    at_best = run_json("train", job, f"--set=max_steps={summary['steps'] - 3 * 2}", "--out=short")
    assert best["weights_sha256"] == at_best["weights_sha256"] != summary["weights_sha256"]
    assert best["eval"] == at_best["eval"]


def test_progress_shows_time_and_accuracy():
    write_classes("data")
    done = run("train", image_job("data", log={"every_steps": 1}), "--out=run")
    line = next(line for line in done.stderr.splitlines() if "step 2/" in line)
    for words in ("loss", "top1", "ms (data"):
        assert words in line
    # With so few classes it is always 100%, so it is only stored.
    printed = done.stderr + done.stdout + run("evaluate", "run").stdout
    assert "top5" not in printed and "top-5" not in printed
    assert '"top5": 1.0' in Path("run/summary.json").read_text()


@pytest.mark.parametrize(
    ("name", "weights"), [("resnet18_synthetic", "11,689,512"), ("resnet50_imagenet", "23,514,179")]
)
@pytest.mark.full
def test_an_imagenet_example_is_sound(name, weights):
    write_classes("imagenet/train", 2)
    flags = ["--set=data.path=imagenet"] if "imagenet" in name else []
    assert weights in run("train", ROOT / f"examples/{name}.yaml", "--dry-run", *flags).stderr
