"""Runs a module in PyTorch itself, as the reference for what is captured of it."""

import inspect
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lockstep._api import Error
from lockstep._capture.objective import Objective
from lockstep._capture.randomness import Steady
from lockstep._data.source import Array

Gradients = dict[str, Tensor]

FAILURES = RuntimeError, ValueError, TypeError, AssertionError, IndexError


class Eager:
    """Batches are given as an array for each field."""

    def __init__(self, objective: Objective, trainable: set[int]) -> None:
        self.objective = objective
        names = {
            id(it): name
            for name, it in reversed(list(objective.state().items()))
            if id(it) in trainable
        }
        self.parameters = {
            name: it for name, it in objective.state().items() if names.get(id(it)) == name
        }
        self.gives_probabilities = False
        self.custom_functions: list[str] = []
        """Those whose backward the latest gradients went through."""

    def outputs(
        self, batch: Sequence[Array], dtype: torch.dtype = torch.float32
    ) -> dict[str, Tensor]:
        tensors = [torch.tensor(it) for it in batch]
        outputs: dict[str, Tensor] = self.objective(
            *(it.to(dtype) if it.is_floating_point() else it for it in tensors)
        )
        if "logits" not in outputs or len(outputs) > 1:
            return outputs
        logits = (
            outputs["logits"].clamp_min(1e-38).log()
            if self.gives_probabilities
            else outputs["logits"]
        )
        if (label := int(tensors[0].max())) >= logits.shape[1]:
            raise Error(
                "INVALID_ARGUMENT",
                f"the module gives {logits.shape[1]} scores, but the data has the label {label}; "
                "labels count from 0",
            )
        return {"loss": nn.functional.cross_entropy(logits, tensors[0])}

    def runs_on(self, batch: Sequence[Array]) -> bool:
        try:
            with self.objective.borrowed(training=False), torch.no_grad():
                self.outputs(batch)
        except FAILURES:
            return False
        return True

    def loss(self, batch: Sequence[Array], training: bool) -> float:
        with self.objective.borrowed(training), Steady():
            return self.outputs(batch)["loss"].item()

    def gradients(
        self, batch: Sequence[Array], dtype: torch.dtype = torch.float32
    ) -> tuple[float, Gradients]:
        with self.objective.borrowed(True, dtype):
            with Steady():
                loss = self.outputs(batch, dtype)["loss"]
            if not loss.requires_grad or not self.parameters:
                raise Error("INVALID_ARGUMENT", "the module has no weights to train")
            self.custom_functions = _custom_functions(loss)
            # A checkpointed layer runs its forward pass again.
            with Steady():
                found = torch.autograd.grad(loss, list(self.parameters.values()), allow_unused=True)
        return loss.item(), {
            name: it for name, it in zip(self.parameters, found, strict=True) if it is not None
        }

    def agree(self, batch: Sequence[Array], other: Sequence[Array]) -> bool:
        """Whether the two give the same loss, metrics and gradient."""
        try:
            with self.objective.borrowed(training=False), Steady():
                outputs = [
                    [it.item() for it in self.outputs(each).values()] for each in (batch, other)
                ]
            (_, first), (_, second) = map(self.gradients, (batch, other))
        except (RuntimeError, ValueError, AssertionError, IndexError):
            return False
        difference = math.hypot(*(float((first[name] - second[name]).norm()) for name in first))
        size = math.hypot(*(float(it.norm()) for it in first.values()))
        return (
            bool(np.allclose(outputs[0], outputs[1], rtol=1e-5, atol=1e-7))
            and difference <= 2e-5 * size
        )


def _custom_functions(loss: Tensor) -> list[str]:
    found, seen, pending = dict[str, None](), set(), [loss.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        pending += [it for it, _ in node.next_functions]
        if function := getattr(node, "_forward_cls", None):
            code = inspect.unwrap(function.backward).__code__
            found[
                f"the custom backward of {function.__name__} "
                f"({code.co_filename}:{code.co_firstlineno})"
            ] = None
    return list(found)
