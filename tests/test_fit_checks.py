"""lockstep.fit trains a module as PyTorch would, or refuses it; and it loses no work."""

import copy
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import load_file
from torch import nn

import lockstep
from tests.harness import descendants, in_ci, is_running, run_json, wait_until
from tests.modules import gpt2
from tests.torch_steps import assert_fit_takes_pytorchs_step

LABELS = torch.arange(24) % 3


pytestmark = pytest.mark.usefixtures("fit")


class Between(nn.Module):
    def __init__(self, function, before=lambda x: x):
        super().__init__()
        self.first, self.second = nn.Linear(6, 8), nn.Linear(8, 3)
        self.function, self.before = function, before

    def forward(self, x):
        return self.second(self.function(self.first(self.before(x))))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


def hooked():
    module = Between(torch.tanh)
    module.first.weight.register_hook(lambda gradient: 2 * gradient)
    return module


def hook_within(y):
    if y.requires_grad:
        y.register_hook(lambda gradient: 2 * gradient)
    return y


class Counting(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.step, self.factor = 0, factor

    def forward(self, y):
        self.step += 1
        return y * self.factor(self.step)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Between(Reversed.apply), r"gradient of first\.\w+ is .* backward of Reversed"),
        (hooked, r"a hook on the gradient of first\.weight"),
        (lambda: Between(hook_within), r"test_fit_checks\.py:\d+: a hook on a gradient"),
        (lambda: Between(lambda y: y * random.random()), r"\.py:\d+: a number from Python's"),
        (lambda: Between(lambda y: y / 255 if y.max() > 1 else y), r"\.py:\d+: a branch or a size"),
        (lambda: Between(Counting(lambda n: min(1, n / 10_000))), r"\.py:\d+: Python state"),
        (lambda: Between(Counting(lambda n: torch.tensor(1 + (n > 500)))), r"\d: Python state"),
    ],
    ids=["backward", "hook", "hook within", "random", "branch", "warm-up", "threshold"],
)
def test_what_export_would_lose_is_refused(make, words):
    with pytest.raises(lockstep.Error, match=words):
        lockstep.fit(make(), (torch.randn(24, 6), LABELS), epochs=1)
    assert not list(Path("runs").iterdir())


class Centring(nn.Module):
    def __init__(self, kind, in_training):
        super().__init__()
        self.kind, self.in_training = kind, in_training
        if "buffer" in kind:
            self.register_buffer("mean", torch.zeros(8), persistent=kind == "buffer")
        else:
            self.mean = nn.Parameter(torch.zeros(8)) if kind == "parameter" else torch.zeros(8)

    def forward(self, y):
        self.seen = y.detach()
        if self.training and self.kind == "in place":
            self.mean.lerp_(y.detach().mean(0), 0.1)
        elif self.training:
            moved = (0.9 * self.mean + 0.1 * y.mean(0)).detach()
            setattr(*((self.mean, "data") if self.kind == "parameter" else (self, "mean")), moved)
        return y - self.mean if self.in_training or not self.training else y


@pytest.mark.parametrize("in_training", [True, False])
@pytest.mark.parametrize("kind", ["buffer", "unsaved buffer", "parameter", "attribute", "in place"])
def test_state_that_export_takes_for_a_constant_is_refused(kind, in_training):
    module = Between(Centring(kind, in_training))
    # So the first loss does not depend on the state.
    nn.init.zeros_(module.second.weight)
    with pytest.raises(
        lockstep.Error, match=r"a forward pass that changes function\.mean"
    ) as error:
        lockstep.fit(module, (torch.randn(24, 6), LABELS), epochs=1)
    assert "seen" not in str(error.value)
    assert kind == "in place" or not module.function.mean.any()


def test_a_branch_for_a_batch_of_one_is_refused_only_if_the_job_has_such_a_batch():
    def fit(function, samples, held):
        x, y = torch.randn(24, 6), LABELS
        options = {"batch_size": 8, "eval": {"batch_size": 4}, "epochs": 1}
        data = (x[:samples], y[:samples]), (x[:held], y[:held])
        return lockstep.fit(Between(function), *data, **options).summary["steps"]

    def branching(y):
        return y if y.shape[0] > 1 else 9 * y

    with pytest.raises(lockstep.Error, match=r"a batch of one sample .* another batch_size"):
        fit(branching, 17, 8)
    with pytest.raises(lockstep.Error, match=r"a batch of one sample .* another eval\.batch_size"):
        fit(branching, 18, 9)
    assert fit(branching, 18, 8) == fit(torch.relu, 17, 9) == fit(nn.BatchNorm1d(8), 17, 9) == 3


X, CLASSES = torch.arange(160.0).view(20, 8).sin(), torch.arange(20) % 2


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ([(X, CLASSES + 1)], {}, "^the module gives 2 scores, but the data has the label 2"),
        ([(X, X[:, 0])], {}, "^loss: is cross-entropy by default"),
        (
            [(X, CLASSES + (torch.arange(20) == 19)), (X, CLASSES), "focal"],
            {"metrics": {"mean": lambda y, _: y}},
            "^data: 1 has 2, outside the module's range",
        ),
        ([{"input": X}], {"input_shape": (2, 4)}, "^input_shape: is not for"),
        ([(X, CLASSES)], {"schedule": "step", "schedule_every": "step"}, "^schedule_every: is"),
        ([X, CLASSES], {}, "^data: takes the inputs and the targets as one tuple"),
        ([(X, CLASSES)], {"criterion": nn.CrossEntropyLoss()}, "^criterion: is called loss"),
        ([(X, CLASSES)], {"optimizer": torch.optim.Adam}, "^optimizer: must be an instance"),
        ([(X, CLASSES)], {"device": None}, "^device: has no value"),
        ([(X, CLASSES)], {"metrics": ["accuracy"]}, "^metrics: must be a dict"),
        ([(X, CLASSES)], {"learning_rate": 0.1}, "^unknown key .* did you mean optimizer.lr"),
        ([(X, CLASSES)], {"seed": object()}, "cannot hold a value of the type object"),
        (
            [(X, CLASSES)],
            {"optimizer": torch.optim.SGD(nn.Linear(8, 2).parameters())},
            "^optimizer: has none of the module's parameters",
        ),
    ],
)
def test_a_common_mistake_is_named(arguments, options, words):
    with pytest.raises(lockstep.Error, match=words):
        lockstep.fit(nn.Linear(8, 2), *arguments, **options)


def test_a_lazy_module_is_told_to_run_once_and_then_trains():
    module = nn.LazyLinear(2)
    with pytest.raises(lockstep.Error, match=r"^module\.weight: is lazy"):
        lockstep.fit(module, (X, CLASSES))
    module(X)
    assert lockstep.fit(module, (X, CLASSES), epochs=1).summary["steps"] == 1


def test_pandas_rows_are_paired_by_position_and_a_used_folder_is_refused():
    def train(data, out):
        torch.manual_seed(0)
        options = {"collate_fn": torch.utils.data.default_collate, "device": torch.device("cpu")}
        return lockstep.fit(nn.Linear(8, 2), data, out=out, **options).summary["weights_sha256"]

    index = list(range(20))[::-1]
    frames = pd.DataFrame(X.numpy(), index=index), pd.Series(CLASSES.numpy(), index=index)
    assert train(frames, "first") == train((X, CLASSES), "second")
    with pytest.raises(lockstep.Error, match=r"^out: .* had another module"):
        lockstep.fit(nn.Linear(8, 3), (X, CLASSES), out="first")


def test_all_causes_are_given_at_once_with_their_lines():
    def unusual(y):
        y = torch.linalg.inv(y.view(-1, 2, 2, 2)).flatten(1)
        return torch.lgamma(y) * random.random()

    with pytest.raises(lockstep.Error) as refusal:
        lockstep.fit(Between(unusual), (torch.randn(24, 6), LABELS))
    line = unusual.__code__.co_firstlineno
    for offset, cause in (
        (1, "the operator linalg_inv"),
        (2, "the operator lgamma"),
        (2, "a number"),
    ):
        assert f"{__file__}:{line + offset}: {cause}" in str(refusal.value)


class Guarded(Between):
    passes, cached = 0, None

    def forward(self, x):
        # None of these is state that changes the result.
        self.passes += 1
        self.seen, self.count = x.detach() + 1, getattr(self, "count", torch.zeros(())) + 1
        self.cached = torch.ones(8) if self.cached is None else self.cached
        y = self.first(x) * self.cached
        with torch.no_grad():
            gate = y.sigmoid()
        return self.second(y * gate + y.detach() ** 2 + y.data.cos())


class Distilled(nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = Between(torch.tanh), Between(torch.sin)

    def forward(self, x):
        with torch.no_grad():
            wanted = self.teacher(x)
        return (self.student(x) - wanted).pow(2).mean()


def test_detach_and_no_grad_stop_gradients():
    samples = [{"x": it} for it in torch.randn(11, 6)]
    assert_fit_takes_pytorchs_step(Guarded(None), samples, lambda y, _: y.pow(2).mean())
    module = Distilled()
    before = copy.deepcopy(module.teacher.state_dict())
    assert_fit_takes_pytorchs_step(module, samples)
    torch.testing.assert_close(module.teacher.state_dict(), before, rtol=0, atol=0)


class WithAverage(nn.Module):
    def __init__(self):
        super().__init__()
        self.online = nn.Linear(6, 3)
        self.average = copy.deepcopy(self.online)

    def forward(self, x):
        return (self.online if self.training else self.average)(x).pow(2).mean()


def test_evaluation_may_use_other_weights_of_the_same_shape():
    assert_fit_takes_pytorchs_step(WithAverage(), [{"x": it} for it in torch.randn(11, 6)])


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4, momentum=0.5))

    def forward(self, x):
        return (self.tower(x) * self.tower(x.exp()) - self.tower(x.cos())).sin().mean()


def test_a_batch_norm_that_is_called_again_moves_on_from_its_last_call():
    ours, x = Siamese(), torch.randn(12, 6)
    theirs = copy.deepcopy(ours)
    theirs(x)
    lockstep.fit(ours, {"x": x}, {"x": x}, epochs=1, batch_size=12, shard_size=12)
    for name in ("tower.1.running_mean", "tower.1.running_var"):
        torch.testing.assert_close(ours.get_buffer(name), theirs.get_buffer(name))


def test_one_tensor_given_twice_is_two_inputs():
    case, ids = gpt2(), torch.randint(50, (11, 7))
    assert_fit_takes_pytorchs_step(case.module, [{"input_ids": it, "labels": it} for it in ids])


class Recurrent(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, dropout=dropout, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0].sum()


def test_an_lstm_keeps_its_dropout_between_layers():
    module = Recurrent(dropout=1)
    before = copy.deepcopy(module.lstm)
    lockstep.fit(module, {"x": torch.randn(24, 5, 3)}, epochs=1)
    # Nothing gets past a dropout of 1, in either direction.
    assert torch.equal(module.lstm.weight_ih_l0, before.weight_ih_l0)
    assert not torch.equal(module.lstm.weight_hh_l1, before.weight_hh_l1)


def test_timms_weight_standardisation_has_its_gradient():
    layers = timm.layers.StdConv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 25, 3)
    samples = [{"input": it} for it in torch.randn(11, 3, 5, 5)]
    assert_fit_takes_pytorchs_step(nn.Sequential(*layers), samples, lambda y, _: y.sin().mean())


@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)], ids=str)
def test_attention_with_dropout_passes_whatever_it_ends_in(last):
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True)
    module = nn.Sequential(encoder, timm.layers.DropPath(0.5), nn.Flatten(), nn.Linear(40, 3), last)
    assert lockstep.fit(module, (torch.randn(24, 5, 8), LABELS), epochs=1).summary["steps"] == 1


class InWindows(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(4, 4)

    def forward(self, x):
        windows = self.qkv(x).reshape(-1, 1, 4, 4)
        mixed = nn.functional.scaled_dot_product_attention(
            windows, windows, windows, dropout_p=0.5 * self.training
        )
        return mixed.reshape(x.shape[0], -1)[:, -6:]


def test_attention_in_windows_drops_the_same_weights_however_the_batch_is_sharded():
    start, data = InWindows(), (torch.randn(24, 12, 4), LABELS)
    whole, sharded = copy.deepcopy(start), copy.deepcopy(start)
    for module, size in ((whole, 24), (sharded, 4)):
        lockstep.fit(module, data, eval_data=data, epochs=1, batch_size=24, shard_size=size)
    moved = (whole.qkv.weight - start.qkv.weight).norm()
    assert (whole.qkv.weight - sharded.qkv.weight).norm() < 0.01 * moved


def test_bytes_are_scaled_once():
    data = (200 * torch.eye(6)[LABELS]).to(torch.uint8), LABELS

    def assert_loss_on(samples, module, **options):
        fitted = lockstep.fit(module, data, eval_data=data, epochs=3, **options)
        loss = nn.functional.cross_entropy(module(samples), LABELS).item()
        assert fitted.eval.loss == pytest.approx(loss, rel=1e-4)

    assert_loss_on(data[0] / 255, Between(torch.tanh))
    assert_loss_on(data[0].float(), Between(torch.tanh), scale_bytes=False)
    scales_itself = Between(torch.tanh, lambda x: x.float() / 255)
    with pytest.raises(lockstep.Error, match="scale_bytes: is needed"):
        lockstep.fit(scales_itself, data)
    assert_loss_on(data[0], scales_itself, scale_bytes=False)
    assert_loss_on(data[0] / 255, scales_itself, scale_bytes=True)


class Tangled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Linear(6, 6)
        self.second.weight, self.again = self.first.weight, self.norm
        self.unused = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        self.register_buffer("mean", torch.rand(6))
        self.register_buffer("version", torch.tensor(7))

    def forward(self, x):
        return self.second(self.norm(self.first(x - self.mean)))


def test_the_runs_weights_load_into_the_module():
    module, fresh = Tangled(), Tangled()
    fitted = lockstep.fit(module, (torch.randn(24, 6), LABELS), epochs=2)
    assert fitted.out.parent == Path("runs").absolute()
    for name in ("best", "model"):
        fresh.load_state_dict(load_file(fitted.out / f"{name}.safetensors"))
    torch.testing.assert_close(fresh.state_dict(), module.state_dict(), rtol=0, atol=0)
    run_json("evaluate", fitted.out)


def test_after_early_stopping_the_module_has_the_best_weights():
    samples, module = torch.eye(6)[LABELS], nn.Linear(6, 3)
    # The better it learns, the worse it does on these.
    held = samples, (LABELS + 1) % 3
    fitted = lockstep.fit(module, (samples, LABELS), eval_data=held, epochs=99, early_stopping=3)
    assert fitted.summary["stopped_early"]
    torch.testing.assert_close(
        dict(module.state_dict()), load_file(fitted.out / "best.safetensors")
    )
    loss = nn.functional.cross_entropy(module(samples), held[1]).item()
    assert fitted.eval.loss == pytest.approx(loss, rel=1e-5) != fitted.summary["eval"]["loss"]


ENDLESS = {"epochs": 1_000_000, "eval": {"every_epochs": 1_000_000}, "batch_size": 1, "log": 1000}


def test_a_run_that_is_out_of_time_keeps_its_checkpoint(capsys):
    with pytest.raises(lockstep.Error):
        lockstep.fit(
            nn.Linear(6, 3), (torch.randn(240, 6), LABELS.repeat(10)), max_seconds=2, **ENDLESS
        )
    (checkpoint,) = Path("runs").glob("Linear-*/checkpoints/*")
    assert str(checkpoint.parent.parent) in capsys.readouterr().err


@pytest.mark.parametrize(
    "how", in_ci(["ctrl-c", "kill", "kill on a cluster"], "ctrl-c", "kill on a cluster")
)
def test_training_saves_and_stops_with_python(start, start_cluster, how):
    options = dict(ENDLESS)
    if "cluster" in how:
        options["coordinator"] = (
            start_cluster().add("worker") and os.environ["LOCKSTEP_COORDINATOR"]
        )
    script = (
        "import signal, torch, lockstep; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "data = torch.randn(240, 6), torch.arange(240) % 3;"
        f"lockstep.fit(torch.nn.Linear(6, 3), data, **{options})"
    )
    python = start(sys.executable, "-c", script, stderr=subprocess.PIPE, start_new_session=True)
    next(line for line in python.stderr if line.startswith("step"))
    below = descendants(python.pid)
    # A terminal signals the whole group.
    os.killpg(python.pid, signal.SIGINT) if how == "ctrl-c" else python.kill()
    python.communicate(timeout=120)
    wait_until(lambda: not any(map(is_running, below)))
    summary = run_json("status", "1", *["--local"] * ("cluster" not in how))
    assert (summary["state"], summary["checkpoints"][-1]) == ("CANCELLED", summary["steps"])
    assert "cluster" in how or list(Path("runs").glob("*/checkpoints/*"))
