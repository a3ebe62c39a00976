"""Regression and multi_label, and the losses and metrics that all tasks with classes share."""

import csv
import functools
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sklearn import metrics
from torch import nn
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from tests.arrays import array_job, exported_output, our_logits
from tests.harness import refusal, result, run, run_json
from tests.images import COLOURS, image, image_job
from tests.language import save_model, sentences, write_text_job
from tests.torch_steps import assert_same_update

SAMPLES = 22
X = np.random.default_rng(0).normal(size=(SAMPLES, 5))
NUMBERS = X[:, :3] ** 2 * [1, 50, 0.01] + [0, 1e4, -3]
FLAGS = (X[:, :3] + X[:, 2:] > 0.3).astype(int)
LABELS = X[:, :3].argmax(1)


def layers(outputs):
    return {"layers": ["flatten", {"linear": 7}, "tanh", {"linear": outputs}]}


def twin(outputs):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, outputs))
    module[3].weight.data *= 6
    save_file(module.state_dict(), "start.safetensors")
    return module.double(), layers(outputs) | {"weights": "start.safetensors"}


def standardised(numbers):
    return (numbers - numbers.mean(0)) / numbers.std(0)


bce = functional.binary_cross_entropy_with_logits
focal = functools.partial(sigmoid_focal_loss, reduction="mean")
ONE_HOT = np.eye(3)[LABELS]
LOSSES = [
    ("regression", "mse", standardised(NUMBERS), functional.mse_loss),
    ("regression", "l1", standardised(NUMBERS), functional.l1_loss),
    (
        "regression",
        {"kind": "huber", "delta": 0.7},
        standardised(NUMBERS),
        functools.partial(functional.huber_loss, delta=0.7),
    ),
    ("multi_label", {"label_smoothing": 0.2}, 0.8 * FLAGS + 0.1, bce),
    (
        "multi_label",
        {"pos_weight": [1, 4, 0.5]},
        FLAGS,
        functools.partial(bce, pos_weight=torch.tensor([1, 4, 0.5])),
    ),
    ("multi_label", "focal", FLAGS, focal),
    (
        "multi_label",
        {"kind": "focal", "gamma": 0.5, "alpha": -1},
        FLAGS,
        functools.partial(focal, gamma=0.5, alpha=-1),
    ),
    (
        "classification",
        {"kind": "binary_cross_entropy", "label_smoothing": 0.3},
        0.7 * ONE_HOT + 0.1,
        bce,
    ),
    ("classification", "focal", ONE_HOT, focal),
]
GIVEN = {"regression": NUMBERS, "multi_label": FLAGS, "classification": LABELS}


@pytest.mark.parametrize(("task", "loss", "targets", "theirs"), LOSSES)
def test_a_loss_takes_pytorchs_step(task, loss, targets, theirs):
    module, model = twin(3)
    start = {name: it.clone() for name, it in module.state_dict().items()}
    summary = run_json("train", array_job(model, X, GIVEN[task], task=task, loss=loss), "--out=run")
    x, y = torch.tensor(X), torch.tensor(targets, dtype=torch.float64)
    before = theirs(module(x), y)
    before.backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    assert summary["train_loss"] == pytest.approx(before.item(), rel=1e-4)
    assert summary["eval"]["loss"] == pytest.approx(theirs(module(x), y).item(), rel=1e-4)
    assert_same_update(start, load_file("run/model.safetensors"), module.state_dict(), 1e-3)


def train_alone_and_together(task, targets, outputs, **changes):
    """Returns the evaluation, which must not depend on who computes it."""
    # Some samples are alike, so that their scores tie.
    x = np.concatenate([X[:-4], X[:4]])
    changes |= {"task": task, "epochs": 3, "eval": {"batch_size": 5}}
    job = array_job(layers(outputs), x, targets, **changes)
    alone = run_json("train", job, "--out=run")
    assert result(run_json("train", job, "--workers=3")) == result(alone)
    assert run_json("evaluate", "run")["eval"] == alone["eval"]
    return alone["eval"], x.reshape(-1, 5, 1, 1)


def test_regressions_metrics_are_scikit_learns_in_the_targets_units():
    stopping = {"patience": 5, "monitor": "r2"}
    ours, x = train_alone_and_together("regression", NUMBERS, 3, early_stopping=stopping)
    predicted = exported_output("run", x).double().numpy()
    assert predicted.mean(0) == pytest.approx(NUMBERS.mean(0), rel=0.5)
    for name, theirs in (
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ):
        assert ours[name] == pytest.approx(theirs(NUMBERS, predicted), rel=1e-4, abs=1e-5), name


def test_multi_labels_metrics_are_scikit_learns():
    ours, x = train_alone_and_together("multi_label", FLAGS, 3, metrics=["auc"])
    logits = exported_output("run", x).numpy()
    logits[-4:] = logits[:4]
    assert ours["f1"] == pytest.approx(metrics.f1_score(FLAGS, logits > 0, average="macro"))
    assert ours["map"] == pytest.approx(metrics.average_precision_score(FLAGS, logits))
    assert ours["auc"] == pytest.approx(metrics.roc_auc_score(FLAGS, logits))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_further_metrics_are_scikit_learns(classes):
    labels = LABELS % classes
    chosen = {"metrics": ["f1", "auc", "map"], "checkpoint": {"best_by": "auc"}}
    ours, _ = train_alone_and_together("classification", labels, classes, **chosen)
    shares = our_logits("run").double().softmax(1).numpy()
    scores, average = (shares[:, 1], "binary") if classes == 2 else (shares, "macro")
    assert ours["f1"] == pytest.approx(metrics.f1_score(labels, shares.argmax(1), average=average))
    assert ours["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores, multi_class="ovr"))
    assert ours["map"] == pytest.approx(metrics.average_precision_score(labels, scores))


def test_mixup_mixes_targets_as_it_mixes_samples():
    # The targets are linear in the samples, so the model that is right stays right when mixed.
    targets = X[:, 0] * 3
    scale = {"1.weight": torch.eye(1, 5) / X[:, 0].std()}
    save_file(scale | {"1.bias": torch.tensor([-X[:, 0].mean() / X[:, 0].std()]).float()}, "exact")
    model = {"layers": ["flatten", {"linear": 1}], "weights": "exact"}
    job = array_job(model, X, targets, task="regression")
    assert run_json("train", job, "--set=data.mixup=5")["train_loss"] < 1e-10


def list_images(headings, cells_of):
    """Each image is of one colour."""
    Path("photos").mkdir(exist_ok=True)
    with open("photos/list.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", *headings])
        for name in COLOURS:
            for seed in range(8):
                image(name, seed).save(f"photos/{name}{seed}.png")
                table.writerows([f"{name}{seed}.png", *it] for it in cells_of(name))
    return "photos/list.csv"


TAGS = {"blue": ["cold", "dark sky"], "green": [], "red": ["warm", "dark sky"]}
QUICK = {"epochs": 15, "optimizer": {"kind": "adam", "lr": 0.02}}


def test_an_images_classes_may_be_listed_in_any_usual_way():
    names = ["cold", "dark sky", "warm"]
    results = []
    for headings, cells_of in (
        (["tags"], lambda it: [[";".join(TAGS[it])]]),
        (["labels"], lambda it: [[str(TAGS[it])]]),
        (["labels"], lambda it: [[tag] for tag in TAGS[it] or [""]]),
        (names, lambda it: [[int(tag in TAGS[it]) for tag in names]]),
    ):
        job = image_job(list_images(headings, cells_of), task="multi_label", **QUICK)
        results.append(result(run_json("train", job, f"--out=run{len(results)}")))
    assert results == results[:1] * 4
    files = [f"photos/{name}0.png" for name in COLOURS]
    answers = run_json("predict", "run0", *files)
    assert [sorted(it["classes"]) for it in answers] == [sorted(it) for it in TAGS.values()]
    table = list(csv.DictReader(io.StringIO(run("predict", "run0", *files, "--csv").stdout)))
    for answer, row in zip(answers, table, strict=True):
        assert list(row) == ["file", *names]
        assert [float(row[it]) for it in answer["classes"]] == pytest.approx(
            answer["probabilities"]
        )


def test_images_are_regressed_on_a_cluster_that_has_no_copy(cluster):
    cluster.add("worker")
    path = list_images(
        ["r", "note", "g", "b"], lambda it: [[COLOURS[it][0], "x", *COLOURS[it][1:]]]
    )
    settings = {
        "model": {"layers": [{"adaptive_avg_pool2d": 1}, "flatten", {"linear": 3}]},
        "optimizer": {"kind": "adam", "lr": 0.3},
        "schedule": "cosine",
        "epochs": 40,
    }
    job = image_job(path, {"target": ["R", "g", 4]}, task="regression", **settings)
    run("submit", job, "--upload-data")
    assert run_json("watch", "1")["eval"]["mae"] < 10
    run("fetch", "1", "--out=run")
    (answer,) = run_json("predict", "run", "photos/red0.png")
    assert answer["value"] == pytest.approx(COLOURS["red"], abs=15)


@pytest.mark.parametrize("task", ["regression", "multi_label"])
def test_text_has_the_same_tasks(task):
    save_model("distilbert")
    texts = sentences(11)
    cells = [len(it) if task == "regression" else sorted({it[0], "all"}) for it in texts]
    records = [{"text": text, "label": it} for text, it in zip(texts, cells, strict=True)]
    job = write_text_job("distilbert", records, task=task, optimizer={"lr": 0.01})
    ours = run_json("train", job, "--out=run", "--workers=2")["eval"]
    assert run_json("evaluate", "run")["eval"] == ours
    table = csv.reader(io.StringIO(run("predict", "run", "records.jsonl", "--csv").stdout))
    names = next(table)[1:]
    answers = np.array([row[1:] for row in table], float)
    run("export", "run", "--hf=exported")
    theirs = transformers.pipeline("text-classification", "exported", top_k=None)(texts[0])[0]
    assert sorted(it["score"] for it in theirs) == pytest.approx(sorted(answers[0]), rel=1e-4)
    if task == "regression":
        assert ours["r2"] == pytest.approx(metrics.r2_score(cells, answers), abs=1e-5)
        return
    truths = [[name in it for name in names] for it in cells]
    assert ours["map"] == pytest.approx(metrics.average_precision_score(truths, answers))
    assert json.loads(Path("run/inputs.json").read_text())["classes"] == names


@pytest.mark.parametrize(
    ("family", "task", "problem"),
    [
        ("bert", "regression", "regression"),
        ("roberta", "multi_label", "multi_label_classification"),
    ],
)
def test_a_published_head_for_such_a_task_is_replaced_though_its_size_fits(family, task, problem):
    save_model(family)
    texts = sentences(11)
    cells = [len(it) if task == "regression" else ["ab"[len(it) % 2]] for it in texts]
    records = [{"text": text, "label": it} for text, it in zip(texts, cells, strict=True)]
    run("train", write_text_job(family, records, task=task), "--out=first")
    run("export", "first", "--hf=exported")
    assert json.loads(Path("exported/config.json").read_text())["problem_type"] == problem
    job = write_text_job(family, records, model={"pretrained": "exported"}, task=task)
    trained = run("train", job, "--out=second", "--set=model.lora.r=2", "--json")
    assert re.search(r"lack classifier\.\S*weight.* start at random", trained.stderr)
    assert run_json("evaluate", "second")["eval"] == json.loads(trained.stdout)["eval"]
    assert "only training can start from such a model" in refusal("evaluate", job)


def test_a_known_class_is_not_split_at_its_own_comma():
    def write(path, tags):
        rows = [f"{0.3 * (i % 3)}\t{it}\n" for i, it in enumerate(tags)]
        Path(path).write_text("x\ttags\n" + "".join(rows))

    def evaluated(path, tags):
        write(path, tags)
        return run_json("evaluate", "run", f"--set=data.path={path}")["eval"]

    write("all.tsv", ["salt;pepper", "salt, pepper", "salt", "pepper"] * 5)
    job = {"task": "multi_label", "model": layers(3), "data": {"path": "all.tsv", "target": "tags"}}
    Path("job.yaml").write_text(json.dumps(job | {"max_steps": 1}))
    run("train", "job.yaml", "--out=run")
    assert evaluated("few.tsv", ["Salt, pepper", "salt"]) == evaluated(
        "listed.tsv", ["['salt, pepper']", "['salt']"]
    )


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ("regression", {"loss": "focal"}, "loss.kind: focal is not for regression"),
        ("regression", {"metrics": ["auc"]}, "metrics: does not apply to regression"),
        ("regression", {"model": layers(2)}, "ends in 2 numbers, but the data has 3 targets"),
        ("multi_label", {"model": layers(4)}, "ends in 4 scores, but the data has 3 classes"),
        ("multi_label", {"loss": {"pos_weight": [1, 2]}}, "loss.pos_weight: has 2 numbers"),
        ("multi_label", {"loss": {"balanced": True}}, "loss.balanced: goes only with"),
        ("classification", {"checkpoint": {"best_by": "f1"}}, "not one of the model's metrics"),
    ],
)
def test_what_does_not_fit_the_task_is_refused(task, changes, message):
    model = changes.get("model", layers(3))
    others = {key: it for key, it in changes.items() if key != "model"}
    assert message in refusal("train", array_job(model, X, GIVEN[task], task=task, **others))
