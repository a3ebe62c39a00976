"""Values of lockstep's own operators, as model/captured/operators.cc runs them.

A graph is all that some values depend on. Booleans are floats that are 0 or 1.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import torch

from lockstep._capture.sizes import Shape, Size, plain, product


class UnsupportedError(Exception):
    """Its message completes "lockstep cannot train"."""


class NeedsFixedSizesError(UnsupportedError):
    """The same would do if no size varied."""


class Origin(NamedTuple):
    layer: str = ""
    line: str = ""


ORIGIN: ContextVar[Origin] = ContextVar("origin", default=Origin())  # noqa: B039
"""Of the values that are being made."""
_NUMBERS = itertools.count()
_Node = TypeVar("_Node")


@dataclass(eq=False, repr=False)
class Value:
    op: str
    inputs: tuple[Value, ...]
    shape: Shape
    is_integer: bool = False
    integers: tuple[Size, ...] = ()
    numbers: tuple[float, ...] = ()
    data: torch.Tensor | None = None
    """Of a constant."""
    name: str = ""
    """Of a tensor of the state."""
    origin: Origin = field(default_factory=ORIGIN.get)
    number: int = field(default_factory=_NUMBERS.__next__)
    """Values are numbered as they are made, so each comes after its inputs."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def altered(self, **changes: Any) -> Value:
        return replace(self, number=next(_NUMBERS), **changes)

    def then(
        self,
        op: str,
        *others: Value,
        shape: Iterable[Size] | None = None,
        integers: Iterable[Size] = (),
        numbers: Iterable[float] = (),
    ) -> Value:
        """An operator whose first input this is, and whose result has its type."""
        own = self.shape if shape is None else tuple(map(plain, shape))
        whole = tuple(int(it) if isinstance(it, bool) else plain(it) for it in integers)
        return Value(op, (self, *others), own, self.is_integer, whole, tuple(map(float, numbers)))

    def axis(self, axis: int) -> int:
        return axis % max(self.rank, 1)

    def resized(self, axis: int, size: Size) -> Shape:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def reshape(self, *shape: Size) -> Value:
        shape = tuple(map(plain, shape))
        source = self.inputs[0] if self.op == "reshape" else self
        if shape in (self.shape, source.shape):
            return self if shape == self.shape else source
        return source.then("reshape", shape=shape, integers=shape)

    def with_rank(self, rank: int) -> Value:
        return self.reshape(*[1] * (rank - self.rank), *self.shape)

    def around(self, axis: int) -> Value:
        """As [outer, that axis, inner]."""
        shape = self.shape or (1,)
        return self.reshape(product(shape[:axis]), shape[axis], product(shape[axis + 1 :]))

    def expand(self, *shape: Size) -> Value:
        source = self.unexpanded().with_rank(len(shape))
        shape = tuple(map(plain, shape))
        if all(own != 1 or size == 1 for own, size in zip(source.shape, shape, strict=True)):
            return source.reshape(*shape)
        return source.then("expand", shape=shape, integers=shape)

    def unexpanded(self) -> Value:
        """For an operator that broadcasts."""
        return self.inputs[0] if self.op == "expand" else self

    def permute(self, *axes: int) -> Value:
        axes = tuple(map(self.axis, axes))
        if list(axes) == sorted(axes):
            return self
        return self.then("permute", shape=[self.shape[axis] for axis in axes], integers=axes)

    def move(self, source: int, target: int) -> Value:
        axes = list(range(self.rank))
        axes.insert(self.axis(target), axes.pop(source))
        return self.permute(*axes)

    def slice(self, axis: int, start: Size, count: Size, step: int = 1) -> Value:
        axis = self.axis(axis)
        if (start, count, step) == (0, self.shape[axis], 1):
            return self
        if self.op == "expand" and self.inputs[0].shape[axis] == 1:
            return self.inputs[0].expand(*self.resized(axis, count))
        return self.then(
            "slice", shape=self.resized(axis, count), integers=(axis, start, count, step)
        )

    def select(self, axis: int, index: Size) -> Value:
        axis = self.axis(axis)
        return self.slice(axis, index, 1).reshape(*self.shape[:axis], *self.shape[axis + 1 :])

    def flip(self, axis: int) -> Value:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def pad(self, axis: int, before: Size, after: Size, value: float = 0) -> Value:
        """Negative amounts cut."""
        axis = self.axis(axis)
        cuts = [-it if isinstance(it, int) and it < 0 else 0 for it in (before, after)]
        kept = self.slice(axis, cuts[0], self.shape[axis] - sum(cuts))
        before, after = before + cuts[0], after + cuts[1]
        if before == after == 0:
            return kept
        amounts = [it * (i == axis) for it in (before, after) for i in range(self.rank)]
        shape = kept.resized(axis, kept.shape[axis] + before + after)
        return kept.then("pad", shape=shape, integers=amounts, numbers=[value])

    def detach(self) -> Value:
        return self if self.is_integer or self.op in ("detach", "constant") else self.then("detach")


def concat(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    axis = parts[0].axis(axis)
    shape = parts[0].resized(axis, sum(part.shape[axis] for part in parts))
    return parts[0].then("concat", *parts[1:], shape=shape, integers=[axis])


def reachable(starts: Iterable[_Node], follow: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    seen = set(starts)
    pending = list(seen)
    while pending:
        fresh = set(follow(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen


def in_order(
    outputs: Iterable[Value], follow: Callable[[Value], Iterable[Value]] = lambda it: it.inputs
) -> list[Value]:
    """All that the outputs depend on, with each value after its inputs."""
    return sorted(reachable(outputs, follow), key=lambda it: it.number)


def differentiable_inputs(value: Value) -> tuple[Value, ...]:
    if value.op in ("detach", "less", "equal", "convert") or value.is_integer:
        return ()
    return value.inputs[:1] if value.op == "keep" else value.inputs


def rewritten(outputs: Sequence[Value], change: Callable[[Value, Value], Value]) -> list[Value]:
    """`change` is given each value as it was, and with its inputs changed."""
    new: dict[Value, Value] = {}
    for value in in_order(outputs):
        inputs = tuple(new[it] for it in value.inputs)
        ORIGIN.set(value.origin)
        new[value] = change(
            value, value if inputs == value.inputs else value.altered(inputs=inputs)
        )
    return [new[it] for it in outputs]
