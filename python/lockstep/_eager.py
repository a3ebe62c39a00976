"""Runs a module in PyTorch itself, to learn what capture must know and to have a reference."""

import inspect
import math
import random
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves, tree_map

from lockstep._api import Error
from lockstep._capture.objective import Objective
from lockstep._capture.randomness import Steady
from lockstep._capture.tracing import users_line
from lockstep._data.source import Array

Gradients = dict[str, Tensor]

_FAILURES = RuntimeError, ValueError, TypeError, AssertionError, IndexError
# A prime, so that what happens only in every nth pass is unlikely to happen then.
_MANY_PASSES = 10_000_019


def _python_generators() -> tuple[Any, ...]:
    numpy = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:]


def _python_numbers(objective: Objective) -> dict[tuple[nn.Module, str], float]:
    return {
        (layer, name): it
        for layer in objective.modules()
        for name, it in vars(layer).items()
        if isinstance(it, int | float) and not isinstance(it, bool) and it == it
    }


def _constants(func: Any, args: Any, kwargs: Any) -> str:
    """What export would fix of a call. As text, NaN equals itself."""
    if func is torch.ops.aten.lift_fresh.default and args[0].numel() <= 64:
        return repr(args[0].tolist())
    leaves = tree_leaves((args, kwargs))
    return repr([str(func), *(it for it in leaves if isinstance(it, int | float | complex))])


class _Recording(Steady):
    """Notes each operator with its arguments, and any use of Python's own random numbers."""

    def __init__(self, earlier: "_Recording | None" = None) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self.constants: list[str] = []
        self.draws_at: list[str] = []
        self.differs_at: list[str] = []
        """The line of the first call that is not the earlier recording's."""
        self._generators = _python_generators()
        self._expected = None if earlier is None else iter(earlier.constants)

    def look_at_generators(self, line: Callable[[], str]) -> None:
        if not self.draws_at and self._generators != _python_generators():
            self.draws_at.append(line())

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.look_at_generators(lambda: users_line(traceback.walk_stack(sys._getframe())))
        described = tree_map(lambda it: it.shape if isinstance(it, Tensor) else it, (args, kwargs))
        self.calls.append((func, described))
        self.constants.append(constants := _constants(func, args, kwargs))
        if self._expected and not self.differs_at and next(self._expected, None) != constants:
            self.differs_at.append(users_line(traceback.walk_stack(sys._getframe())))
        return super().__torch_dispatch__(func, types, args, kwargs)


class Eager:
    """Batches are given as an array for each field."""

    def __init__(self, objective: Objective, trainable: set[int]) -> None:
        self._objective = objective
        names = {
            id(it): name
            for name, it in reversed(list(objective.state().items()))
            if id(it) in trainable
        }
        self._parameters = {
            name: it for name, it in objective.state().items() if names.get(id(it)) == name
        }
        self.gives_probabilities = False
        self.custom_functions: list[str] = []
        """Those whose backward the latest gradients went through."""

    def _outputs(
        self, batch: Sequence[Array], dtype: torch.dtype = torch.float32
    ) -> dict[str, Tensor]:
        tensors = [torch.tensor(it) for it in batch]
        outputs: dict[str, Tensor] = self._objective(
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
            with self._objective.borrowed(training=False), torch.no_grad():
                self._outputs(batch)
        except _FAILURES:
            return False
        return True

    def _record(
        self, batch: Sequence[Array], training: bool, earlier: _Recording | None = None
    ) -> _Recording:
        recording = _Recording(earlier)
        try:
            with self._objective.borrowed(training), recording:
                self._outputs(batch)
        except _FAILURES as error:
            shapes = ", ".join(f"{it.shape[1:]} {it.dtype}" for it in batch)
            raise Error(
                "INVALID_ARGUMENT",
                f"the module or its loss cannot take samples of {shapes}: {error}",
            ) from error
        recording.look_at_generators(lambda: "")
        if earlier and not recording.differs_at and recording.constants != earlier.constants:
            recording.differs_at.append("")
        return recording

    def _lines_with_state(
        self, batch: Sequence[Array], first: _Recording, start: dict[tuple[nn.Module, str], float]
    ) -> list[str]:
        """Where a later training pass computes something else. Counters go back to `start`."""
        before = _python_numbers(self._objective)
        latest = self._record(batch, True, first)
        if latest.differs_at:
            # The first pass may only have filled a cache.
            before = _python_numbers(self._objective)
            latest = self._record(batch, True, latest)
        after = _python_numbers(self._objective)
        counters = {key: it - before[key] for key, it in after.items() if before.get(key, it) != it}
        try:
            if counters and not latest.differs_at:
                # A counter may matter only once it has passed a threshold.
                for key, change in counters.items():
                    setattr(*key, after[key] + change * _MANY_PASSES)
                latest = self._record(batch, True, latest)
        finally:
            for key in counters:
                setattr(*key, start.get(key, before[key]))
        return latest.differs_at

    def survey(self, batch: Sequence[Array]) -> tuple[list[str], bool]:
        """Causes for a refusal that export would not see, and whether evaluation is as training."""
        start = _python_numbers(self._objective)
        recordings = [self._record(batch, training) for training in (True, False)]
        causes = [
            f"{line}: a number from Python's or NumPy's generator, here or just before; "
            "use torch.rand"
            for it in recordings
            for line in it.draws_at
        ]
        causes = causes or [
            f"{line}: Python state that changes from one forward pass to the next, such as a step "
            "counter, and would be captured as a constant"
            for line in self._lines_with_state(batch, recordings[0], start)
        ]
        causes += [
            f"a hook on the gradient of {name}"
            for name, it in self._parameters.items()
            if it._backward_hooks or getattr(it, "_post_accumulate_grad_hooks", None)
        ]
        for name, layer in self._objective.module.named_modules():
            if layer._backward_hooks or layer._backward_pre_hooks:
                causes.append(f"a backward hook on {name or 'the module'}")
            if (
                isinstance(layer, _BatchNorm)
                and layer.momentum is None
                and layer.track_running_stats
            ):
                causes.append(f"{name}, which needs a momentum")
        return causes, recordings[0].calls == recordings[1].calls

    def loss(self, batch: Sequence[Array], training: bool) -> float:
        with self._objective.borrowed(training), Steady():
            return self._outputs(batch)["loss"].item()

    def gradients(
        self, batch: Sequence[Array], dtype: torch.dtype = torch.float32
    ) -> tuple[float, Gradients]:
        with self._objective.borrowed(True, dtype):
            with Steady():
                loss = self._outputs(batch, dtype)["loss"]
            if not loss.requires_grad or not self._parameters:
                raise Error("INVALID_ARGUMENT", "the module has no weights to train")
            self.custom_functions = _custom_functions(loss)
            # A checkpointed layer runs its forward pass again.
            with Steady():
                found = torch.autograd.grad(
                    loss, list(self._parameters.values()), allow_unused=True
                )
        return loss.item(), {
            name: it for name, it in zip(self._parameters, found, strict=True) if it is not None
        }

    def agree(self, batch: Sequence[Array], other: Sequence[Array]) -> bool:
        """Whether the two give the same loss, metrics and gradient."""
        try:
            with self._objective.borrowed(training=False), Steady():
                outputs = [
                    [it.item() for it in self._outputs(each).values()] for each in (batch, other)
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
