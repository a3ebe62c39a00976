"""Holds what lockstep computes for a module against what PyTorch does, on real samples."""

import math
import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from lockstep._api import Error
from lockstep._arrays import write_split
from lockstep._command import run, write_job
from lockstep._module import Exported, save, scores_of
from lockstep._randomness import KeepingEverything, keep_everything

# It takes any data.
_ANY_MODEL = {"layers": ["adaptive_avg_pool2d", "flatten", {"linear": 1}, {"linear": 1_000_000}]}
_BATCH = 8
_KINKS = {"Relu", "LeakyRelu", "PRelu", "Clip", "MaxPool", "Max", "Min", "ReduceMax", "ReduceMin"}
_KINKS |= {"GlobalMaxPool", "Abs", "HardSigmoid", "HardSwish", "Where"}

Gradients = dict[str, Tensor]


def draw_samples(data: Any, shape: tuple[int, ...] | None, folder: Path) -> tuple[Tensor, Tensor]:
    """From both splits, after their transforms. `shape` is the module's, if that is known."""
    file = folder / "samples.safetensors"
    run("samples", write_job(folder / "data.json", {"model": _ANY_MODEL, "data": data}), file)
    drawn = load_file(file)
    rows, labels = drawn["images"], drawn["labels"]
    planes = rows.permute(0, 3, 1, 2).contiguous()
    if shape is None or shape == planes.shape[1:]:
        return planes, labels
    if shape == rows.shape[1:]:
        return rows, labels
    if math.prod(shape) != math.prod(planes.shape[1:]):
        cause = f"is {shape}, but the data's samples are {tuple(planes.shape[1:])}"
        raise Error("INVALID_ARGUMENT", f"input_shape: {cause}")
    return planes.reshape(-1, *shape), labels


def _tolerance(graph: onnx.GraphProto) -> float:
    """Of a whole gradient. Correct engines differ where rounding flips a ReLU or a maximum."""
    kinds = [node.op_type for node in graph.node]
    if _KINKS.isdisjoint(kinds):
        return 1e-3
    return 8e-3 if sum(kind in ("Conv", "Gemm", "MatMul") for kind in kinds) <= 10 else 4e-2


def _worst(
    ours: Gradients, wanted: Gradients, rounded: Gradients, tolerance: float
) -> tuple[str, float] | None:
    """A tensor beyond the tolerance, with its error. `rounded` shows what float32 alone costs."""

    def norm(name: str, other: Gradients | None = None) -> float:
        gradient = wanted[name].double()
        return float((gradient if other is None else gradient - other[name]).norm())

    whole = math.hypot(*map(norm, wanted))
    # A gradient that should be zero, such as a bias's before BatchNorm, is all rounding.
    errors = {name: norm(name, ours) - 10 * norm(name, rounded) - 1e-6 * whole for name in wanted}
    errors = {name: error for name, error in errors.items() if not error <= 0}
    shares = {name: error / max(norm(name), 1e-30) for name, error in errors.items()}
    if all(share <= 3 * tolerance for share in shares.values()) and (
        math.hypot(*errors.values()) <= tolerance * whole
    ):
        return None
    name = max(shares, key=shares.__getitem__)
    return name, norm(name, ours) / max(norm(name), 1e-30)


class Checker:
    def __init__(
        self, exported: Exported, samples: Tensor, labels: Tensor, as_bytes: bool, folder: Path
    ) -> None:
        """With `as_bytes`, the module is given its samples as unsigned bytes."""
        self._exported, self._samples, self._labels = exported, samples, labels
        self._as_bytes, self._folder = as_bytes, folder
        self._gives_probabilities = False

    def before_training(self, model: Path) -> None:
        job = self._job({"onnx": model}, self._samples, torch.zeros_like(self._labels))
        self._exported.check_tensors(run("inspect", job)["tensors"])
        logits = self._check_outputs(job, self._exported.reference(), "the exported model's")
        self._check_gradients(classes=logits.shape[1])

    def after_training(self, model: Path, weights: Path) -> None:
        module = self._exported.reference()
        self._exported.load_into(module, weights)
        section = {"onnx": model, "weights": weights}
        job = self._job(section, self._samples, torch.zeros_like(self._labels))
        self._check_outputs(job, module, f"with {weights}, lockstep's")

    def _job(self, model: dict[str, Path], samples: Tensor, labels: Tensor, **keys: Any) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        write_split((samples, labels), folder / "data", "train")
        data = {"path": folder / "data", "holdout": 0}
        return write_job(
            folder / "job.json", {"model": model, "data": data, "device": "cpu", **keys}
        )

    def _scores(self, module: nn.Module, samples: Tensor) -> Tensor:
        given = samples.to(torch.uint8) if self._as_bytes else samples.clone()
        return scores_of(module(given)).reshape(len(samples), -1)

    def _check_outputs(self, job: Path, module: nn.Module, whose: str) -> Tensor:
        run("evaluate", job, "--logits", job.with_name("logits.safetensors"))
        # They are from before any final softmax.
        logits = load_file(job.with_name("logits.safetensors"))["logits"]
        module.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            wanted = torch.cat([self._scores(module, it) for it in self._samples.split(_BATCH)])
        slack = 1e-3 * wanted.abs().max() + 1e-6
        forms = (logits, logits.log_softmax(1), logits.softmax(1))
        agree = [it.shape == wanted.shape and (it - wanted).abs().max() <= slack for it in forms]
        if not any(agree):
            raise Error(
                "INVALID_ARGUMENT",
                f"{whose} logits are not the module's; does its forward pass branch on the data, "
                "its type, the batch's size or `training`?",
            )
        self._gives_probabilities = not any(agree[:2])
        return logits

    def _check_gradients(self, classes: int) -> None:
        model = self._exported.to_onnx()
        tolerance = _tolerance(model.graph)
        keep_everything(model.graph)
        save(model, self._folder / "steady.onnx")
        # One flipped ReLU can spoil a small batch, but a wrong gradient is wrong on every batch.
        failures = []
        for places in (slice(None, _BATCH), slice(-_BATCH, None)):
            samples, labels = self._samples[places], self._labels[places] % classes
            failures.append(self._compare(samples, labels, tolerance))
            if failures[-1] is None:
                return
        name, error = max(filter(None, failures), key=lambda it: it[1])
        raise Error(
            "INVALID_ARGUMENT",
            f"the exported model's gradient of {name} is {error:.1%} off PyTorch's, so it would "
            "train wrongly; tracing does not see detach(), no_grad(), a custom backward, a hook or "
            "a branch on the data",
        )

    def _compare(
        self, samples: Tensor, labels: Tensor, tolerance: float
    ) -> tuple[str, float] | None:
        single = self._autograd(samples, labels)
        ours = self._first_step(samples, labels, single)
        if _worst(ours, single, single, tolerance) is None:
            return None
        try:
            exact = self._autograd(samples.double(), labels)
        except RuntimeError:
            # It insists on float32.
            exact = single
        return _worst(ours, exact, single, tolerance)

    def _autograd(self, samples: Tensor, labels: Tensor) -> Gradients:
        module = self._exported.reference(samples.dtype)
        with torch.enable_grad(), torch.random.fork_rng(devices=[]), KeepingEverything():
            scores = self._scores(module, samples)
            logits = scores.clamp_min(1e-38).log() if self._gives_probabilities else scores
            nn.functional.cross_entropy(logits, labels).backward()
        return {name: it.grad for name, it in module.named_parameters() if it.grad is not None}

    def _first_step(self, samples: Tensor, labels: Tensor, like: Gradients) -> Gradients:
        # After one step, the momentum is the gradient itself.
        optimizer = {"kind": "sgd", "lr": 1e-12, "momentum": 0.5}
        sizes = {"batch_size": len(samples), "shard_size": len(samples)}
        model = {"onnx": self._folder / "steady.onnx"}
        job = self._job(model, samples, labels, optimizer=optimizer, **sizes)
        run("first-step", job, job.with_name("step.safetensors"))
        saved = load_file(job.with_name("step.safetensors"))
        return {
            name: saved.get(f"optimizer.{name}.momentum_buffer", torch.zeros_like(gradient))
            for name, gradient in like.items()
        }
