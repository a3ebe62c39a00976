"""Gives x[mask] a fixed size: all rows stay, and sums over them leave the others out."""

from collections.abc import Sequence

from lockstep._capture import arithmetic as a
from lockstep._capture.graph import UnsupportedError, Value, in_order, rewritten
from lockstep._capture.placement import acts_along
from lockstep._capture.sizes import Size, axes_with, mentions, substituted


def without_selections(outputs: Sequence[Value]) -> list[Value]:
    counts = {it.shape[0] for it in in_order(outputs) if it.op == "selection"}
    masks: dict[Size, Value] = {}

    def change(old: Value, value: Value) -> Value:
        if value.op == "selection":
            x, mask = value.inputs
            masks[value.shape[0]] = mask
            return a.keep(x, mask.reshape(*mask.shape, *[1] * (x.rank - 1)))
        for count in counts:
            sizes = (*old.integers, *old.shape, *(size for it in old.inputs for size in it.shape))
            if any(mentions(size, count) for size in sizes):
                value = _over_all_rows(old, value, count, masks[count])
        return value

    return rewritten(outputs, change) if counts else list(outputs)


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
        return value.altered(
            shape=substituted(value.shape, rows), integers=substituted(value.integers, rows)
        )
    x = value.inputs[0]
    kept = a.keep(x, mask.reshape(*mask.shape, *[1] * (x.rank - 1 - axes[0])))
    result = a.reduce("sum", a.reduce(value.op, kept, set(value.integers) - {axes[0]}), axes)
    return result if value.op == "sum" else a.div(result, a.total(mask))


def _counted(size: Value, count: Size, mask: Value) -> Value:
    term, factor = size.integers[0].as_independent(count, as_Add=True)
    factor = factor / count
    if mentions(factor, count):
        raise UnsupportedError(f"{size.origin.line}: this use of how many rows a mask selects")
    return a.cast(a.add(a.mul(a.total(mask), factor), term), size.is_integer)
