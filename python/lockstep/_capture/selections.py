"""Gives x[mask] a fixed size: all rows stay, and sums over them leave the others out."""

from collections.abc import Sequence

from lockstep._capture import arithmetic as a
from lockstep._capture.graph import (
    UnsupportedError,
    Value,
    differentiable_inputs,
    in_order,
    reachable,
    rewritten,
)
from lockstep._capture.placement import BINARY, acts_along
from lockstep._capture.sizes import Size, axes_with, mentions, substituted


def without_selections(outputs: Sequence[Value]) -> list[Value]:
    counts = {it.shape[0] for it in in_order(outputs) if it.op == "selection"}
    masks: dict[Size, Value] = {}

    def change(old: Value, value: Value) -> Value:
        if value.op == "selection":
            x, mask = value.inputs
            masks[value.shape[0]] = mask
            return _kept(x, mask, 0)
        for count in counts:
            sizes = (*old.integers, *old.shape, *(size for it in old.inputs for size in it.shape))
            if any(mentions(size, count) for size in sizes):
                value = _over_all_rows(old, value, count, masks[count])
        return value

    return rewritten(outputs, change) if counts else list(outputs)


def _kept(x: Value, mask: Value, axis: int) -> Value:
    return a.keep(x, mask.reshape(*mask.shape, *[1] * (x.rank - 1 - axis)))


def _has_gradient(x: Value) -> bool:
    return any(it.op == "state" for it in reachable([x], differentiable_inputs))


def _shielded(old: Value, value: Value, count: Size, mask: Value) -> Value:
    """The other rows may hold NaN, which must not reach the gradient of what all rows share."""
    axes = [axes_with(it.shape, count) for it in old.inputs]
    is_shared = [not at and _has_gradient(it) for it, at in zip(value.inputs, axes, strict=True)]
    if value.is_integer or not any(is_shared):
        return value
    (axis,) = axes_with(old.shape, count)
    if value.op in BINARY:
        pairs = zip(value.inputs, is_shared, strict=True)
        inputs = [_kept(it, mask, axis) if shared else it for it, shared in pairs]
        return value.altered(inputs=tuple(inputs))
    inputs = [
        _kept(it, mask, at[0]) if at else it for it, at in zip(value.inputs, axes, strict=True)
    ]
    return _kept(value.altered(inputs=tuple(inputs)), mask, axis)


def _over_all_rows(old: Value, value: Value, count: Size, mask: Value) -> Value:
    if value.op in ("size", "integer"):
        return _counted(value, count, mask)
    axes = axes_with(old.inputs[0].shape, count) if old.inputs else []
    reduces = value.op in ("sum", "mean") and axes and axes[0] in value.integers
    shapes = [it.shape for it in (old, *old.inputs)]
    is_plain = all([shape[i] for i in axes_with(shape, count)] in ([], [count]) for shape in shapes)
    mixes = set(axes) & set(acts_along(old)) or not axes_with(old.shape, count)
    if not is_plain or value.op in ("arange", "batch_norm") or (mixes and not reduces):
        raise UnsupportedError(
            f"{old.origin.line}: {old.op} across the rows that a boolean mask selects; "
            "use torch.where"
        )
    if not reduces:
        rows = {count: mask.shape[0]}
        value = value.altered(
            shape=substituted(value.shape, rows), integers=substituted(value.integers, rows)
        )
        return _shielded(old, value, count, mask)
    x = value.inputs[0]
    kept = _kept(x, mask, axes[0])
    result = a.reduce("sum", a.reduce(value.op, kept, set(value.integers) - {axes[0]}), axes)
    return result if value.op == "sum" else a.div(result, a.total(mask))


def _counted(size: Value, count: Size, mask: Value) -> Value:
    term, factor = size.integers[0].as_independent(count, as_Add=True)
    factor = factor / count
    if mentions(factor, count):
        raise UnsupportedError(f"{size.origin.line}: this use of how many rows a mask selects")
    return a.cast(a.add(a.mul(a.total(mask), factor), term), size.is_integer)
