"""lockstep.fit trains a module as PyTorch would, or refuses it; and it loses no work."""

import copy
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file
from torch import nn

import lockstep
from tests.harness import LOCKSTEP, descendants, is_running, run_json, wait_until

LABELS = torch.arange(24) % 3


@pytest.fixture(autouse=True)
def program(monkeypatch):
    monkeypatch.setenv("PATH", str(LOCKSTEP.parent), os.pathsep)
    torch.manual_seed(0)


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


@pytest.mark.parametrize(
    "make",
    [
        lambda: Between(lambda y: y * y.detach().sigmoid()),
        lambda: Between(lambda y: (y + 0.1 * y.detach()).relu(), before=nn.Dropout()),
        lambda: Between(Reversed.apply),
        hooked,
    ],
    ids=["detach", "slight", "backward", "hook"],
)
def test_a_wrong_gradient_is_refused_with_its_tensor(make):
    with pytest.raises(lockstep.Error, match=r"gradient of first\.(weight|bias) is"):
        lockstep.fit(make(), (torch.randn(24, 6), LABELS), epochs=1)
    assert not list(Path("runs").iterdir())


def test_timms_weight_standardisation_is_refused():
    layers = timm.layers.StdConv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 25, 3)
    with pytest.raises(lockstep.Error, match=r"gradient of 0\.weight is"):
        lockstep.fit(nn.Sequential(*layers), (torch.randn(24, 3, 5, 5), LABELS), epochs=1)


@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)], ids=str)
def test_attention_with_dropout_passes_whatever_it_ends_in(last):
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True)
    module = nn.Sequential(encoder, timm.layers.DropPath(0.3), nn.Flatten(), nn.Linear(40, 3), last)
    assert lockstep.fit(module, (torch.randn(24, 5, 8), LABELS), epochs=1).summary["steps"] == 1


def test_a_branch_on_real_data_is_refused():
    module = Between(torch.tanh, lambda x: x / 255 if x.max() > 1 else x)
    with pytest.raises(lockstep.Error, match="logits are not the module's"):
        lockstep.fit(module, (255 * torch.rand(24, 6), LABELS), epochs=1)


def test_a_branch_that_only_trained_weights_take_is_found_afterwards():
    module = Between(lambda y: y if y.abs().max() < 8 else y.tanh())
    before = copy.deepcopy(module.state_dict())
    data = torch.eye(6)[LABELS], LABELS
    with pytest.raises(lockstep.Error, match=r"with .*model\.safetensors, lockstep's logits"):
        lockstep.fit(module, data, epochs=9, optimizer={"kind": "adam", "lr": 3})
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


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


@pytest.mark.parametrize("how", ["ctrl-c", "kill", "kill on a cluster"])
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
