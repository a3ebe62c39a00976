"""lockstep.fit, and the conversion of PyTorch's files."""

import argparse
import copy
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file
from torch import nn

import lockstep
from lockstep.convert import convert
from tests.harness import result, run_json
from tests.images import as_batch, write_classes
from tests.torch_steps import assert_same_update, torch_step, use_our_dropout

ONE_STEP = {"epochs": 1, "seed": 0, "optimizer": {"kind": "sgd", "lr": 0.1, "weight_decay": 0.1}}


pytestmark = pytest.mark.usefixtures("fit")


def convnet():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(8, 3),
    )


def assert_scores_as_reported(module, fitted, images, labels):
    logits = module.eval()(images.float())
    assert fitted.eval.top1 == (logits.argmax(1) == labels).double().mean() > 0.9
    loss = nn.functional.cross_entropy(logits, labels).item()
    assert fitted.eval.loss == pytest.approx(loss, rel=1e-4)


LEARN = {"epochs": 15, "batch_size": 12, "optimizer": {"kind": "adam", "lr": 0.03}}


def test_a_module_comes_back_with_the_accuracy_that_was_reported(capsys):
    write_classes("images/train")
    images, labels = as_batch(write_classes("images/val", first=50))
    module = convnet().eval()
    fitted = lockstep.fit(module, data="images", out="run", **LEARN)
    assert_scores_as_reported(module, fitted, images, labels)
    assert module[1].num_batches_tracked == fitted.summary["steps"] == 30
    assert "| 30/30 " in capsys.readouterr().err
    assert Path("run/model.safetensors").exists()


def test_a_dataset_trains_on_a_cluster(cluster):
    cluster.add("worker")
    images, labels = as_batch(write_classes("images"))
    module, dataset = convnet(), torch.utils.data.TensorDataset(images, labels)
    address = cluster.coordinator.address
    fitted = lockstep.fit(module, dataset, eval_data=(images, labels), coordinator=address, **LEARN)
    assert_scores_as_reported(module, fitted, images, labels)


def test_a_run_of_arrays_can_be_used_and_repeated_in_its_folder():
    data, module = as_batch(write_classes("images")), convnet()
    twin = copy.deepcopy(module)
    fitted = lockstep.fit(module, data, out="run", **LEARN)
    assert run_json("evaluate", "run")["eval"] == fitted.summary["eval"]
    assert result(lockstep.fit(twin, data, out="run", **LEARN).summary) == result(fitted.summary)


@pytest.mark.parametrize("other", ["arrays", "module", "job"])
def test_a_refused_call_leaves_the_earlier_run_as_it_was(other, capfd):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path("run").rglob("*")}

    (images, labels), module = as_batch(write_classes("images")), convnet()
    lockstep.fit(copy.deepcopy(module), (images, labels), out="run", epochs=1)
    before = contents()
    with pytest.raises(lockstep.Error, match=r"^out: .* weights of a different job") as caught:
        lockstep.fit(
            convnet() if other == "module" else module,
            (images, labels.flip(0) if other == "arrays" else labels),
            out="run",
            epochs=2 if other == "job" else 1,
        )
    assert caught.value.code == "ALREADY_EXISTS"
    assert "--out" not in capfd.readouterr().err
    assert contents() == before


def test_data_and_eval_data_must_be_of_one_kind():
    arrays = as_batch(write_classes("images"))
    for data, eval_data in (("images", arrays), (arrays, "images")):
        with pytest.raises(lockstep.Error, match="eval_data: must be"):
            lockstep.fit(convnet(), data, eval_data=eval_data)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.fixed = nn.Linear(6, 8).requires_grad_(False), nn.BatchNorm1d(8)
        self.first, self.norm, self.second = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.gain, self.unused = nn.Parameter(torch.tensor(1.5)), nn.Parameter(torch.ones(3))
        self.dropout, self.register = nn.Dropout(0.25), nn.Parameter(torch.randn(8))
        self.fixed.eval().running_var.uniform_(1, 2)

    def forward(self, x):
        x = self.dropout(self.norm(self.first(self.fixed(self.frozen(x))))).tanh()
        x = x + self.dropout(self.second(x + self.register.detach()))
        return self.gain * (x @ self.first.weight)


def test_frozen_and_tied_parameters_statistics_and_dropout_are_honoured():
    module, x, labels = Awkward(), torch.randn(12, 6), torch.arange(12) % 8
    theirs = copy.deepcopy(module).double()
    start = copy.deepcopy(theirs.state_dict())
    np.save("x_train.npy", x)
    np.save("y_train.npy", labels)
    data = {"path": ".", "shuffle": False, "holdout": 0}
    lockstep.fit(module, data, input_shape=(6,), batch_size=12, shard_size=4, **ONE_STEP)
    use_our_dropout(theirs)
    torch_step(
        theirs, torch.optim.SGD(theirs.parameters(), 0.1, weight_decay=0.1), x.double(), labels, 4
    )
    ours = module.state_dict()
    assert_same_update(start, ours, theirs.state_dict(), 1e-4)
    assert module.second.weight is module.first.weight
    for name in ("frozen.weight", "fixed.running_mean", "unused", "register"):
        assert torch.equal(ours[name].double(), start[name])


@pytest.mark.parametrize(
    "arch", ["mobilenet_v3_small", pytest.param("swin_t", marks=pytest.mark.full)]
)
def test_torchvisions_modules_fit(arch):
    module, images = torchvision.models.get_model(arch, num_classes=3), torch.rand(6, 3, 64, 64)
    data = images, torch.arange(6) % 3
    fitted = lockstep.fit(module, data, eval_data=data, epochs=1, optimizer={"lr": 1e-3})
    loss = nn.functional.cross_entropy(module.eval()(images), data[1])
    assert fitted.eval.loss == pytest.approx(loss.item(), rel=1e-4)


class Odd(nn.Linear):
    def __init__(self, after):
        super().__init__(6, 3)
        self.after = after

    def forward(self, x):
        return self.after(self, super().forward(x))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 30)), "pass that changes"),
        (
            lambda: nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3, momentum=None)),
            "1, which needs a",
        ),
        (lambda: Odd(lambda it, y: y.digamma()), "the operator digamma"),
        (lambda: nn.Linear(6, 3).requires_grad_(False), "no weights to train"),
        (lambda: nn.Linear(5, 3), "cannot take samples of"),
    ],
)
def test_a_module_that_would_not_train_as_it_is_written_is_refused(make, words):
    module = make()
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(lockstep.Error, match=words):
        lockstep.fit(module, (torch.randn(12, 6), torch.arange(12) % 3), epochs=1)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "after",
    [
        lambda it, y: y * 2 if it.training else y,
        lambda it, y: y * y.max().item(),
        lambda it, y: y - y.mean(0),
    ],
    ids=["mode", "item", "across"],
)
def test_a_classifier_may_depend_on_its_mode_or_on_the_whole_batch(after):
    module, data = Odd(after), (torch.randn(12, 6), torch.arange(12) % 3)
    theirs = copy.deepcopy(module).double()
    start = copy.deepcopy(theirs.state_dict())
    lockstep.fit(module, data, data, batch_size=12, shard_size=5, **ONE_STEP)
    optimizer = torch.optim.SGD(theirs.parameters(), 0.1, weight_decay=0.1)
    torch_step(theirs, optimizer, data[0].double(), data[1], 12)
    assert_same_update(start, module.state_dict(), theirs.state_dict(), 1e-3)


@pytest.mark.parametrize(
    "loss",
    [
        {"class_weights": [1, 2, 5], "label_smoothing": 0.1},
        {"kind": "focal", "label_smoothing": 0.1},
    ],
    ids=["cross_entropy", "focal"],
)
def test_a_metric_changes_neither_the_loss_nor_a_final_softmax(loss):
    plain = nn.Sequential(nn.Linear(6, 3), nn.Softmax(1), nn.Flatten())
    measured, data = copy.deepcopy(plain), (torch.randn(12, 6), torch.arange(12) % 3)
    first = lockstep.fit(plain, data, data, loss, **ONE_STEP)
    second = lockstep.fit(measured, data, data, loss, {"sum": lambda y, _: y.sum(1)}, **ONE_STEP)
    torch.testing.assert_close(measured.state_dict(), plain.state_dict())
    assert (second.eval.loss, second.eval["sum"]) == pytest.approx((first.eval.loss, 1), 1e-5)


def test_binary_cross_entropy_takes_a_target_for_each_score():
    module, x, targets = nn.Linear(6, 3), torch.randn(12, 6), torch.randint(2, (12, 3))
    wanted = nn.BCEWithLogitsLoss(pos_weight=torch.tensor([1, 2, 5]))(module(x), targets.float())
    loss = {"kind": "binary_cross_entropy", "pos_weight": [1, 2, 5]}
    fitted = lockstep.fit(module, (x, targets), (x, targets), loss, **ONE_STEP)
    assert fitted.summary["train_loss"] == pytest.approx(wanted.item(), 1e-5)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_state_dicts_are_converted_without_running_their_code():
    module = Awkward()
    wrapped = {f"module.{name}": value for name, value in module.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, "last.pth")
    torch.testing.assert_close(load_file(convert("last.pth")), dict(module.state_dict()))
    with pytest.raises(lockstep.Error, match="is there already"):
        convert("last.pth")

    for content in ({"weight": Trap()}, module, [1]):
        torch.save(content, "other.pt")
        with pytest.raises(lockstep.Error, match=r"other\.pt: "):
            convert("other.pt")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_lightning_checkpoint_is_converted_whatever_else_it_holds(zipped):
    module = convnet()
    state = {f"model.{name}": value for name, value in module.state_dict().items()}
    settings = argparse.Namespace(
        lr=0.1, **({"kind": nn.ReLU(), "data": Path("a")} if zipped else {})
    )
    checkpoint = {
        "pytorch-lightning_version": "2.5.0",
        "state_dict": state | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": settings,
    }
    torch.save(checkpoint, "last.ckpt", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(load_file(convert("last.ckpt")), dict(module.state_dict()))
