"""Views, copies and reductions."""

import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from lockstep._capture import arithmetic as a
from lockstep._capture.graph import NeedsFixedSizesError, Value, concat
from lockstep._capture.lower_indexing import take_along
from lockstep._capture.registry import Call, lowers
from lockstep._capture.sizes import Size, floor_divide, is_fixed, plain


@lowers("view.default _unsafe_view reshape squeeze unsqueeze flatten unflatten view_as reshape_as")
def _view(call: Call, x: Value, *_: Any) -> Value:
    return x.reshape(*call.shape)


@lowers("expand expand_as broadcast_to")
def _expand(call: Call, x: Value, *_: Any) -> Value:
    return x.expand(*call.shape)


@lowers("permute")
def _permute(_: Call, x: Value, axes: list[int]) -> Value:
    return x.permute(*axes)


@lowers("transpose t mT")
def _transpose(_: Call, x: Value, first: int = -1, second: int = -2) -> Value:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return x.permute(*(swapped.get(axis, axis) for axis in range(x.rank)))


@lowers("movedim.int")
def _move(_: Call, x: Value, source: int, target: int) -> Value:
    return x.move(source, target)


def _start(start: Size | None, size: Size) -> Size:
    """As Python's slices count."""
    if start is None or start == 0:
        return 0
    if sympy.sympify(start).is_negative:
        return plain(sympy.Max(size + start, 0))
    return start


@lowers("slice")
def _slice(call: Call, x: Value, axis: int, start: Size, _: Size, step: int) -> Value:
    return x.slice(axis, _start(start, x.shape[axis]), call.shape[axis], step)


@lowers("select")
def _select(_: Call, x: Value, axis: int, index: Size) -> Value:
    return x.select(axis, index + x.shape[axis] if sympy.sympify(index).is_negative else index)


@lowers("split_with_sizes split chunk")
def _split(call: Call, x: Value, _: Any, axis: int) -> list[Value]:
    sizes = [shape[axis] for shape in call.shapes]
    return [x.slice(axis, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


@lowers("unbind")
def _unbind(call: Call, x: Value, axis: int) -> list[Value]:
    return [x.select(axis, i) for i in range(len(call.shapes))]


@lowers("stack")
def _stack(call: Call, parts: list[Value], axis: int) -> Value:
    shape = [1 if i == axis % len(call.shape) else size for i, size in enumerate(call.shape)]
    return _cat(call, [it.reshape(*shape) for it in parts], axis)


@lowers("cat concat")
def _cat(call: Call, parts: list[Value], axis: int) -> Value:
    return concat([a.cast(it, call.is_integer) for it in parts if 0 not in it.shape], axis)


@lowers("constant_pad_nd")
def _pad(_: Call, x: Value, amounts: list[Size], value: float) -> Value:
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    if not is_fixed(*amounts) or min(amounts, default=0) < 0:
        for axis, (before, after) in enumerate(pairs):
            x = x.pad(-1 - axis, before, after, value)
        return x
    befores, afters = zip(*[(0, 0)] * (x.rank - len(pairs)), *reversed(pairs), strict=True)
    shape = map(sum, zip(x.shape, befores, afters, strict=True))
    return x.then("pad", shape=shape, integers=befores + afters, numbers=[value])


@lowers("pad")
def _pad_by_mode(
    call: Call, x: Value, amounts: list[Size], mode: str, value: float | None
) -> Value:
    if mode == "constant":
        return _pad(call, x, amounts, value or 0)
    for i, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.axis(-1 - i)
        cuts = [it if isinstance(it, int) and it < 0 else 0 for it in (before, after)]
        whole, size, before, after = x, x.shape[axis], before - cuts[0], after - cuts[1]
        if mode == "reflect":
            ends = x.slice(axis, before, before, -1), x.slice(axis, size - 2, after, -1)
        elif mode == "circular":
            whole = x = x.pad(axis, *cuts)
            ends, cuts = (
                (x.slice(axis, x.shape[axis] - before, before), x.slice(axis, 0, after)),
                [0, 0],
            )
        else:
            edges = x.slice(axis, 0, 1), x.slice(axis, size - 1, 1)
            ends = (
                edges[0].expand(*x.resized(axis, before)),
                edges[1].expand(*x.resized(axis, after)),
            )
        x = concat([it for it in (ends[0], whole, ends[1]) if it.shape[axis] != 0], axis).pad(
            axis, *cuts
        )
    return x


@lowers("flip")
def _flip(_: Call, x: Value, axes: list[int]) -> Value:
    for axis in axes:
        x = x.flip(axis)
    return x


@lowers("roll")
def _roll(_: Call, x: Value, shifts: list[int], axes: list[int]) -> Value:
    y = x if axes else x.reshape(math.prod(x.shape))
    for shift, axis in zip(shifts, axes or [0], strict=True):
        size = y.shape[axis]
        # Only a shift that is smaller than a varying size can do without a remainder.
        moved = shift % size if is_fixed(size) else shift if shift >= 0 else size + shift
        if moved != 0:
            y = concat([y.slice(axis, size - moved, moved), y.slice(axis, 0, size - moved)], axis)
    return y.reshape(*x.shape)


@lowers("repeat")
def _repeat(call: Call, x: Value, counts: list[Size]) -> Value:
    x = x.with_rank(len(counts))
    if all(1 in pair for pair in zip(counts, x.shape, strict=True)):
        return x.expand(*call.shape)
    spaced = x.reshape(*(it for size in x.shape for it in (1, size)))
    return spaced.expand(*(it for pair in zip(counts, x.shape, strict=True) for it in pair))


def spaced_out(x: Value, axis: int, step: int) -> Value:
    """With step - 1 zeros between neighbours."""
    if step == 1:
        return x
    size = x.shape[axis]
    wide = x.reshape(*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]).pad(axis + 1, 0, step - 1)
    return wide.reshape(*x.resized(axis, size * step)).slice(axis, 0, (size - 1) * step + 1)


@lowers("slice_scatter")
def slice_scatter(
    _: Call | None, x: Value, part: Value, axis: int, start: Size, __: Size, step: int
) -> Value:
    axis, part = x.axis(axis), a.cast(part, x.is_integer)
    start, size = _start(start, x.shape[axis]), x.shape[axis]
    if part.shape[axis] == 0:
        return x
    if step == 1:
        end = start + part.shape[axis]
        parts = x.slice(axis, 0, start), part, x.slice(axis, end, size - end)
        return concat([it for it in parts if it.shape[axis] != 0], axis)

    def placed(values: Value) -> Value:
        values = spaced_out(values, axis, step)
        return values.pad(axis, start, size - start - values.shape[axis])

    marks = a.full(tuple(part.shape[i] if i == axis else 1 for i in range(x.rank)), 1)
    return a.where(placed(marks), placed(part), x)


@lowers("select_scatter")
def _select_scatter(_: Call, x: Value, part: Value, axis: int, index: Size) -> Value:
    shaped = part.reshape(*x.resized(x.axis(axis), 1))
    return slice_scatter(None, x, shaped, axis, index, None, 1)


@lowers("diagonal")
def _diagonal(call: Call, x: Value, offset: int, first: int, second: int) -> Value:
    pair = x.axis(first), x.axis(second)
    x = x.permute(*(axis for axis in range(x.rank) if axis not in pair), *pair)
    *rest, height, width = x.shape
    start = offset if offset >= 0 else -offset * width
    return x.reshape(*rest, height * width).slice(-1, start, call.shape[-1], width + 1)


@lowers("diff")
def _differences(
    call: Call, x: Value, times: int, axis: int, before: Value | None, after: Value | None
) -> Value:
    x = _cat(call, [it for it in (before, x, after) if it is not None], axis)
    for _ in range(times):
        x = a.sub(x.slice(axis, 1, x.shape[axis] - 1), x.slice(axis, 0, x.shape[axis] - 1))
    return a.unary("abs", x) if call.dtype == torch.bool else x


@lowers("unfold")
def _unfold(call: Call, x: Value, axis: int, size: int, step: int) -> Value:
    axis = x.axis(axis)
    count = call.shape[axis]
    if size == step:
        whole = x.slice(axis, 0, count * size)
        return whole.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :]).move(axis + 1, -1)
    if not is_fixed(size):
        raise NeedsFixedSizesError("unfold with windows that vary")
    taps = [x.slice(axis, tap, count, step) for tap in range(size)]
    return concat([it.reshape(*it.shape, 1) for it in taps], -1)


@lowers("im2col")
def _im2col(
    _: Call, x: Value, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Value:
    parts = [x]
    for i, axis in enumerate((-2, -1)):
        reach = dilation[i] * (kernel[i] - 1) + 1
        count = floor_divide(x.shape[axis] + 2 * padding[i] - reach, stride[i]) + 1
        padded = [it.pad(axis, padding[i], padding[i]) for it in parts]
        parts = [
            it.slice(axis, tap * dilation[i], count, stride[i])
            for it in padded
            for tap in range(kernel[i])
        ]
    return concat([it.reshape(*it.shape[:-2], 1, *it.shape[-2:]) for it in parts], -3)


def _axes(x: Value, axes: Any) -> list[int]:
    """Where an overload has none, what stands there is its dtype."""
    if isinstance(axes, int) and not isinstance(axes, bool):
        return [axes]
    return list(axes) if isinstance(axes, Sequence) and axes else list(range(x.rank))


@lowers("sum mean amax max.default")
def _reduce(call: Call, x: Value, axes: Any = None, *_: Any) -> Value:
    op = call.target.__name__.partition(".")[0]
    return a.reduce("amax" if op == "max" else op, x, _axes(x, axes))


@lowers("amin min.default")
def _least(_: Call, x: Value, axes: Any = None, *__: Any) -> Value:
    return a.mul(a.reduce("amax", a.mul(x, -1), _axes(x, axes)), -1)


@lowers("any")
def _any(_: Call, x: Value, axes: Any = None, *__: Any) -> Value:
    return a.less(0, a.reduce("sum", a.negated(a.equal(x, 0)), _axes(x, axes)))


def _first_largest(x: Value, axis: int) -> Value:
    x, size = a.cast(x).detach(), x.shape[axis]
    countdown = a.cast(a.sub(size, a.arange(size))).reshape(size, *[1] * (x.rank - 1 - axis))
    winners = a.mul(a.equal(x, a.reduce("amax", x, [axis])), countdown)
    return a.cast(a.sub(size, a.reduce("amax", winners, [axis])), True)


@lowers("argmax argmin max.dim min.dim")
def _extreme(call: Call, x: Value, axis: int | None, _: bool) -> Value | list[Value]:
    name = call.target.__name__
    x, axis = (x.reshape(math.prod(x.shape)), 0) if axis is None else (x, x.axis(axis))
    places = _first_largest(a.mul(x, -1) if "min" in name else x, axis)
    return places if name.startswith("arg") else [take_along(x, axis, places), places]


@lowers("var var_mean")
def _variance(call: Call, x: Value, *arguments: Any) -> list[Value]:
    given = dict(zip((it.name for it in call.target._schema.arguments[1:]), arguments, strict=True))
    correction = given.get("correction", given.get("unbiased"))
    axes = _axes(x, given.get("dim"))
    result = a.variance(x, axes, 1 if correction is None else float(correction))[0]
    return [result, a.reduce("mean", x, axes)]


@lowers("std")
def _deviation(call: Call, x: Value, *arguments: Any) -> Value:
    return a.root(_variance(call, x, *arguments)[0])


@lowers("linalg_vector_norm")
def norm(_: Call | None, x: Value, order: float, axes: Any, *__: Any) -> Value:
    axes = _axes(x, axes)
    if order == 2:
        return a.root(a.reduce("sum", a.unary("power", x, 2), axes))
    sizes = a.unary("abs", x)
    if math.isinf(order):
        sign = math.copysign(1, order)
        return a.mul(a.reduce("amax", a.mul(sizes, sign), axes), sign)
    if order in (0, 1):
        return a.reduce("sum", sizes if order else a.less(0, sizes), axes)
    return a.root(a.reduce("sum", a.unary("power", sizes, order), axes), order)


@lowers("_cdist_forward cdist")
def _distances(_: Call, x: Value, y: Value, order: float, *__: Any) -> Value:
    rows = x.reshape(*x.shape[:-1], 1, x.shape[-1])
    return norm(None, a.sub(rows, y.reshape(*y.shape[:-2], 1, *y.shape[-2:])), order, -1)


@lowers("logsumexp")
def _logsumexp(_: Call, x: Value, axes: list[int], __: bool) -> Value:
    largest, _shifted, logarithm = a.shifted_log_sum(x, _axes(x, axes))
    return a.add(largest, logarithm)


@lowers("softmax _softmax _safe_softmax")
def _softmax(_: Call, x: Value, axis: int, *__: Any) -> Value:
    return a.cast(x).then("softmax", integers=[x.axis(axis)])


@lowers("log_softmax _log_softmax")
def _log_softmax(_: Call, x: Value, axis: int, *__: Any) -> Value:
    return a.sub(*a.shifted_log_sum(x, [axis])[1:])


@lowers("cumsum")
def _cumsum(call: Call, x: Value, axis: int, *_: Any) -> Value:
    return a.cumsum(a.cast(x, call.is_integer), axis)


@lowers("cumprod prod")
def _product(call: Call, x: Value, axis: Any = None, *_: Any) -> Value:
    x, axis = (x, x.axis(axis)) if isinstance(axis, int) else (x.reshape(math.prod(x.shape)), 0)
    size, reach, x = x.shape[axis], 1, a.cast(x, call.is_integer)
    if not is_fixed(size):
        raise NeedsFixedSizesError("a product along an axis that varies")
    # Each round doubles how far back the products reach.
    while reach < size:
        x, reach = a.mul(x, x.pad(axis, reach, -reach, 1)), 2 * reach
    return x if call.target.__name__.startswith("cum") else x.slice(axis, size - 1, 1)


def _sorted(x: Value, axis: int, descending: bool, count: Size) -> list[Value]:
    axis = x.axis(axis)
    order = x.around(axis).then("argsort", integers=[descending]).altered(is_integer=True)
    places = order.reshape(*x.shape).slice(axis, 0, count)
    return [take_along(x, axis, places), places]


@lowers("sort")
def _sort(_: Call, x: Value, *arguments: Any) -> list[Value]:
    axis, descending = arguments[-2:]
    return _sorted(x, axis, descending, x.shape[axis])


@lowers("topk")
def _topk(_: Call, x: Value, count: Size, axis: int, largest: bool, __: bool) -> list[Value]:
    return _sorted(x, axis, largest, count)
