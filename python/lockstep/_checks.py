"""Holds what lockstep computes for a module against what PyTorch does, on real samples."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lockstep._api import Error
from lockstep._capture.capture import Captured
from lockstep._command import run, write_job
from lockstep._data.inputs import Inputs
from lockstep._data.records import Length, collated, longest_in, write_records
from lockstep._data.table import Table
from lockstep._eager import FAILURES, Eager, Gradients

_KINKS = {
    "relu",
    "leaky_relu",
    "clip",
    "max_pool2d",
    "maximum",
    "minimum",
    "abs",
    "less",
    "argsort",
}
_KINKS |= {"hardsigmoid", "hardswish", "floor", "recurrent"}
_PRODUCTS = {"linear", "linear_cross_entropy", "conv2d", "conv_transpose2d", "matmul"}
_MANY_WEIGHTS = 10_000_000
# One flipped ReLU can spoil a small batch, but a wrong gradient is wrong on every batch.
_ATTEMPTS = 2
# The temporaries of so many elements stay in the cache, which makes a norm ten times quicker.
_CHUNK = 1 << 16


def _norm(tensor: Tensor, subtracted: Tensor | None = None) -> float:
    """In float64, so it is finite whenever all the elements of a float32 tensor are."""
    chunks: Iterable[Tensor] = tensor.flatten().split(_CHUNK)
    if subtracted is not None:
        chunks = map(torch.sub, chunks, subtracted.flatten().split(_CHUNK))
    return math.hypot(*(float(it.norm(dtype=torch.float64)) for it in chunks))


def _is_finite(loss: float, gradients: Gradients) -> bool:
    return all(map(math.isfinite, [loss, *map(_norm, gradients.values())]))


def _tolerance(captured: Captured) -> float:
    """Of a whole gradient. Correct engines differ where rounding flips a ReLU or a maximum."""
    kinds = [it.op for it in captured.with_gradient]
    if _KINKS.isdisjoint(kinds):
        return 1e-3
    return 8e-3 if sum(kind in _PRODUCTS for kind in kinds) <= 10 else 4e-2


def _worst(
    ours: Gradients, wanted: Gradients, rounded: Gradients, tolerance: float
) -> tuple[str, float] | None:
    """A tensor beyond the tolerance, with its error. `rounded` shows what float32 alone costs."""

    def norm(name: str, other: Gradients | None = None) -> float:
        if other is wanted:
            return 0
        return _norm(wanted[name], None if other is None else other[name])

    norms = {name: norm(name) for name in wanted}
    whole = math.hypot(*norms.values())
    # A gradient that should be zero, such as a bias's before BatchNorm, is all rounding.
    errors = {name: norm(name, ours) - 10 * norm(name, rounded) - 1e-6 * whole for name in wanted}
    errors = {name: error for name, error in errors.items() if not error <= 0}
    shares = {name: error / max(norms[name], 1e-30) for name, error in errors.items()}
    if (
        all(share <= 3 * tolerance for share in shares.values())
        and math.hypot(*errors.values()) <= tolerance * whole
    ):
        return None
    name = max(shares, key=shares.__getitem__)
    return name, norm(name, ours) / max(norms[name], 1e-30)


def check_indices(captured: Captured, inputs: Inputs) -> None:
    """Of fields that go straight into an embedding or a loss. PyTorch would raise in that step."""
    limits = set()
    for indices, size, exempt in captured.bounds:
        while indices.op in ("reshape", "permute", "expand"):
            indices = indices.inputs[0]
        if indices.op == "input" and isinstance(size, int):
            limits.add((inputs.fields[indices.integers[0]].name, size, exempt))
    for name, size, exempt in limits:
        check_range(inputs, name, size, exempt)


def check_range(inputs: Inputs, name: str, size: int, exempt: int | None) -> None:
    for table in inputs.tables:
        values = table.columns[name].values
        for start in range(0, len(values), 1 << 16):
            own = values[start : start + (1 << 16)]
            if (wrong := own[((own < 0) | (own >= size)) & (own != exempt)]).size:
                raise Error(
                    "INVALID_ARGUMENT",
                    f"data: {name} has {wrong[0]}, outside the module's range of 0 to {size - 1}",
                )


class Checker:
    def __init__(
        self,
        captured: Captured,
        eager: Eager,
        inputs: Inputs,
        lengths: Sequence[Length],
        folder: Path,
    ) -> None:
        self._captured, self._eager, self._inputs = captured, eager, inputs
        self._lengths, self._folder = lengths, folder
        self._program = folder / "steady.safetensors"
        normalises = any(it.op == "batch_norm" and it.integers[0] for it in captured.operators)
        self._is_split = not (normalises or captured.whole_batch_because)
        # Either makes uneven shards.
        few = 5 if captured.trained_size < _MANY_WEIGHTS else 3
        self._size = (
            captured.sizes.batches[True][0] if captured.fixes_batch else 8 if normalises else few
        )

    def check(self) -> None:
        self._captured.write_for_check().save(self._program)
        if not self._captured.same_in_evaluation:
            self._check_evaluation()
        self._check_training()
        if not self._captured.fixes_batch:
            self._check_lone_samples()

    def _check_training(self) -> None:
        if (failure := self._wrong_gradient(self._size)) is None:
            return
        name, error = failure
        suspects = (
            ", ".join(self._eager.custom_functions)
            or "a hook, or a value that export takes for a constant"
        )
        raise Error(
            "INVALID_ARGUMENT",
            f"the captured module's gradient of {name} is {error:.1%} off PyTorch's, "
            f"so it would train wrongly; the cause may be {suspects}",
        )

    def _check_evaluation(self) -> None:
        if self._captured.fixes_batch and self._size not in self._captured.sizes.batches[False]:
            return
        if losses := self._wrong_loss(self._size):
            raise Error(
                "INVALID_ARGUMENT",
                f"the captured module's loss in evaluation is {losses[0]}, "
                f"but PyTorch's is {losses[1]:.6g}",
            )

    def _check_lone_samples(self) -> None:
        """Export assumes that a batch has several, so it misses a branch for a batch of one."""
        for training, remedy, is_wrong in (
            (True, "another batch_size", self._wrong_gradient),
            (False, "another eval.batch_size", self._wrong_loss),
        ):
            sizes = self._captured.sizes.batches[training]
            drops = training and self._inputs.section.get("drop_last", False)
            if 1 in (sizes[:1] if drops else sizes) and self._takes_one(training) and is_wrong(1):
                raise Error(
                    "INVALID_ARGUMENT",
                    "the module or its loss treats a batch of one sample in a way of its own, "
                    f"which cannot be captured, and this job has such a batch; choose {remedy}",
                )

    def _takes_one(self, training: bool) -> bool:
        """Whether PyTorch has a result to compare with."""
        batches = [self._batch(self._part(1, attempt)) for attempt in range(_ATTEMPTS)]
        try:
            if training:
                return all(_is_finite(*self._eager.gradients(it)) for it in batches)
            return math.isfinite(self._eager.loss(batches[0], training))
        except (*FAILURES, Error):
            return False

    def _wrong_gradient(self, size: int) -> tuple[str, float] | None:
        failures = []
        for attempt in range(_ATTEMPTS):
            if (failure := self._compare(*self._job(size, attempt))) is None:
                return None
            failures.append(failure)
        return max(failures, key=lambda it: it[1])

    def _wrong_loss(self, size: int) -> tuple[float | None, float] | None:
        """Ours and PyTorch's in evaluation, if they differ."""
        job, batch = self._job(size, 0)
        ours, wanted = run("evaluate", job)["eval"]["loss"], self._eager.loss(batch, training=False)
        agree = ours is not None and math.isclose(ours, wanted, rel_tol=1e-2, abs_tol=1e-4)
        return None if agree else (ours, wanted)

    def _part(self, size: int, attempt: int) -> Table:
        table = self._inputs.tables[0]
        places = np.arange(size) * (1 + len(table) // 16) + attempt * (len(table) // 2)
        return table.part(places % len(table))

    def _batch(self, table: Table) -> list[Any]:
        fields, samples = self._inputs.fields, table.samples()
        lengths = list(map(Length.padded, self._lengths, longest_in(fields, samples)))
        return collated(fields, samples, lengths)

    def _job(self, size: int, attempt: int) -> tuple[Path, list[Any]]:
        folder, table = Path(tempfile.mkdtemp(dir=self._folder)), self._part(size, attempt)
        write_records(folder / "data", self._inputs.fields, self._lengths, table, None)
        job = {
            "model": {"program": self._program},
            "data": {"path": folder / "data", "shuffle": False},
            "device": "cpu",
            "batch_size": self._size,
            "shard_size": 2 if self._is_split else self._size,
            # After one step, the momentum is the gradient itself.
            "optimizer": {"kind": "sgd", "lr": 1e-12, "momentum": 0.5},
        }
        return write_job(folder / "job.json", job), self._batch(table)

    def _compare(self, job: Path, batch: list[Any]) -> tuple[str, float] | None:
        file = job.with_suffix(".gradients")
        loss, single = self._eager.gradients(batch)
        if not _is_finite(loss, single):
            raise Error(
                "INVALID_ARGUMENT",
                "in PyTorch too, the loss or its gradient is not finite on the first samples",
            )
        shapes = {
            name: self._captured.shape_of(name)
            for name in run("first-gradients", job, file)["tensors"]
        }
        parts = torch.from_numpy(np.memmap(file, np.float32, "c")).split(
            [it.numel() for it in shapes.values()]
        )
        ours = {name: it.view(shapes[name]) for name, it in zip(shapes, parts, strict=True)}
        ours |= {name: torch.zeros_like(it) for name, it in single.items() if name not in ours}
        tolerance = _tolerance(self._captured)
        if _worst(ours, single, single, tolerance) is None:
            return None
        try:
            exact = self._eager.gradients(batch, torch.float64)[1]
        except RuntimeError:
            # It insists on float32.
            exact = single
        return _worst(ours, exact, single, tolerance)
