"""Watches a module's forward passes for what export would silently lose."""

import random
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves, tree_map_only

from lockstep._api import Error
from lockstep._capture.objective import Objective
from lockstep._capture.randomness import Steady
from lockstep._capture.tracing import users_line
from lockstep._carried_state import Attribute, carried_state, changes_to
from lockstep._data.source import Array
from lockstep._eager import FAILURES, Eager

# A prime, so that what happens only in every nth pass is unlikely to happen then.
_MANY_PASSES = 10_000_019


def _python_generators() -> tuple[Any, ...]:
    numpy = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:]


def _python_numbers(objective: Objective) -> dict[Attribute, float]:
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

    def __init__(self, held: set[int], earlier: "_Recording | None" = None) -> None:
        """`held` has the ids of the module's own tensors, which are told apart."""
        super().__init__()
        self._held = held
        self.calls: list[Any] = []
        self.results: list[float] = []
        self.changed: list[Attribute] = []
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
        described = tree_map_only(
            Tensor, lambda it: id(it) if id(it) in self._held else it.shape, (args, kwargs)
        )
        self.calls.append((func, described))
        self.constants.append(constants := _constants(func, args, kwargs))
        if self._expected and not self.differs_at and next(self._expected, None) != constants:
            self.differs_at.append(users_line(traceback.walk_stack(sys._getframe())))
        return super().__torch_dispatch__(func, types, args, kwargs)

    def gave_the_same_as(self, other: "_Recording") -> bool:
        return len(self.results) == len(other.results) and np.allclose(
            self.results, other.results, rtol=1e-6, atol=0, equal_nan=True
        )


def _record(
    eager: Eager, batch: Sequence[Array], training: bool, earlier: _Recording | None = None
) -> _Recording:
    objective = eager.objective
    recording = _Recording(
        {*map(id, objective.parameters()), *map(id, objective.buffers())}, earlier
    )
    try:
        with objective.borrowed(training), changes_to(objective) as recording.changed, recording:
            outputs = eager.outputs(batch)
    except FAILURES as error:
        shapes = ", ".join(f"{it.shape[1:]} {it.dtype}" for it in batch)
        raise Error(
            "INVALID_ARGUMENT",
            f"the module or its loss cannot take samples of {shapes}: {error}",
        ) from error
    recording.results = [it.item() for it in outputs.values()]
    recording.look_at_generators(lambda: "")
    if earlier and not recording.differs_at and recording.constants != earlier.constants:
        recording.differs_at.append("")
    return recording


def _lines_with_state(
    eager: Eager, batch: Sequence[Array], first: _Recording, start: dict[Attribute, float]
) -> list[str]:
    """Where a later training pass computes something else. Counters go back to `start`."""
    before = _python_numbers(eager.objective)
    latest = _record(eager, batch, True, first)
    if latest.differs_at:
        # The first pass may only have filled a cache.
        before = _python_numbers(eager.objective)
        latest = _record(eager, batch, True, latest)
    after = _python_numbers(eager.objective)
    counters = {key: it - before[key] for key, it in after.items() if before.get(key, it) != it}
    try:
        if counters and not latest.differs_at:
            # A counter may matter only once it has passed a threshold.
            for key, change in counters.items():
                setattr(*key, after[key] + change * _MANY_PASSES)
            latest = _record(eager, batch, True, latest)
    finally:
        for key in counters:
            setattr(*key, start.get(key, before[key]))
    return latest.differs_at


def _layer_causes(eager: Eager) -> list[str]:
    causes = [
        f"a hook on the gradient of {name}"
        for name, it in eager.parameters.items()
        if it._backward_hooks or getattr(it, "_post_accumulate_grad_hooks", None)
    ]
    for name, layer in eager.objective.module.named_modules():
        if layer._backward_hooks or layer._backward_pre_hooks:
            causes.append(f"a backward hook on {name or 'the module'}")
        if isinstance(layer, _BatchNorm) and layer.momentum is None and layer.track_running_stats:
            causes.append(f"{name}, which needs a momentum")
    return causes


def survey(eager: Eager, batch: Sequence[Array]) -> tuple[list[str], bool]:
    """Causes for a refusal that export would not see, and whether evaluation is as training."""
    objective = eager.objective
    numbers = _python_numbers(objective)
    attributes = {layer: dict(vars(layer)) for layer in objective.modules()}
    training, evaluation = recordings = [_record(eager, batch, mode) for mode in (True, False)]
    causes = [
        f"{line}: a number from Python's or NumPy's generator, here or just before; use torch.rand"
        for it in recordings
        for line in it.draws_at
    ]
    names = {layer: f"{name}.".removeprefix("module.") for name, layer in objective.named_modules()}
    causes = causes or [
        f"{line}: Python state that changes from one forward pass to the next, such as a step "
        "counter, and would be captured as a constant"
        for line in _lines_with_state(eager, batch, training, numbers)
    ]
    causes = causes or [
        f"a forward pass that changes {names[layer]}{name}"
        for layer, name in carried_state(eager, batch, training.changed)
    ]
    if causes:
        for layer, own in attributes.items():
            vars(layer).clear()
            vars(layer).update(own)
    is_same = training.calls == evaluation.calls and training.gave_the_same_as(evaluation)
    return causes + _layer_causes(eager), is_same
