"""Which operators can work on a shard of the samples alone."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lockstep._capture.graph import Value
from lockstep._capture.sizes import SAMPLES, Size, axes_with, mentions, product, quotient

BINARY = {"add", "sub", "mul", "div", "maximum", "minimum", "less", "equal", "pow", "keep"}
BINARY |= {"and", "or", "xor"}
_WINDOWS = {"conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"}
_WITH_WEIGHTS = {"linear", "layer_norm", "group_norm", "batch_norm", "conv2d", "conv_transpose2d"}


class Sharded(NamedTuple):
    """A value of which each shard has its own samples' part."""

    axis: int
    outer: Size | None = 1
    """How often the axis runs through the samples. None if its elements are all alike."""


def acts_along(value: Value) -> Iterable[int]:
    """The axes of its first input within which it mixes or moves elements."""
    op, rank = value.op, value.inputs[0].rank if value.inputs else 0
    if op in ("sum", "mean", "amax"):
        return value.integers
    if op in ("softmax", "slice", "concat", "take", "mix"):
        return value.integers[:1]
    if op == "pad":
        return [axis for axis in range(rank) if any(it != 0 for it in value.integers[axis::rank])]
    if op in _WINDOWS or op in ("attention", "group_norm"):
        return range(1, rank)
    if op == "layer_norm":
        return range(value.integers[0], rank)
    # BatchNorm mixes the samples too, but is defined to do so within a shard.
    if op in ("gather", "scatter_add", "cumsum", "argsort", "batch_norm"):
        return [1]
    return {"linear": [rank - 1], "matmul": [rank - 1], "recurrent": [0, 2]}.get(op, [])


def place_of(value: Value, given: Sequence[Sharded | None]) -> Sharded | None:
    """Of its result, if shards can compute that alone. An input with no place is replicated."""
    pairs = list(zip(value.inputs, given, strict=True))
    if len(axes_with(value.shape)) != 1 or any(not at and axes_with(it.shape) for it, at in pairs):
        return None
    axis, op, first = axes_with(value.shape)[0], value.op, given[0]
    rest = quotient(value.shape[axis], SAMPLES)
    if rest is None or mentions(rest):
        return None
    if op == "expand" and not first:
        return Sharded(axis, None)
    if op == "reshape" and first:
        return _reshaped(value, first, axis)
    if op in ("concat", "slice") and first and first.axis == value.integers[0]:
        return _in_whole_runs(value, given)
    outers = {at.outer for at in given if at} - {None}
    if (
        len(outers) > 1
        or not outers | {at for at in given if at}
        or not _is_local(value, given, axis)
    ):
        return None
    return Sharded(axis, next(iter(outers), None))


def _is_local(value: Value, given: Sequence[Sharded | None], axis: int) -> bool:
    op, first = value.op, given[0]
    if op in _WITH_WEIGHTS and any(given[1:]):
        return False
    if op == "gather" and not first:
        return True
    if op == "matmul":
        # Of the last two axes, only the left factor's rows or the right one's columns will do.
        inner = (value.rank - 1, value.rank - 2)
        return all(not at or at.axis == axis != it for at, it in zip(given, inner, strict=True))
    if op == "recurrent":
        return [at and at.axis for at in given] == [1, 0, 0, None, None]
    if first and first.axis in acts_along(value):
        return False
    return op == "permute" or all(at.axis == axis for at in given if at)


def _reshaped(value: Value, source: Sharded, axis: int) -> Sharded | None:
    before = product(value.inputs[0].shape[: source.axis])
    if source.outer is None and value.inputs[0].shape[source.axis] == value.shape[axis]:
        return Sharded(axis, None) if before == product(value.shape[:axis]) else None
    outer = quotient(before * (source.outer or 1), product(value.shape[:axis]))
    fits = outer is not None and quotient(value.shape[axis], outer * SAMPLES) is not None
    return Sharded(axis, outer) if fits else None


def _in_whole_runs(value: Value, given: Sequence[Sharded | None]) -> Sharded | None:
    """Two views of each sample may be joined along the samples' axis, and cut apart again."""
    axis = value.integers[0]
    if not all(at and at.axis == axis for at in given):
        return None
    pairs = zip(value.inputs, given, strict=True)
    runs = {quotient(it.shape[axis], at.outer or 1) for it, at in pairs if at}
    run = runs.pop()
    if runs or run is None:
        return None
    if value.op == "slice" and (value.integers[3] != 1 or quotient(value.integers[1], run) is None):
        return None
    outer = quotient(value.shape[axis], run)
    return None if outer is None else Sharded(axis, outer)
