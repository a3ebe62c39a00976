"""Products, windows and normalisations."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lockstep._capture import arithmetic as a
from lockstep._capture.graph import NeedsFixedSizesError, UnsupportedError, Value, concat
from lockstep._capture.lower_shapes import spaced_out
from lockstep._capture.registry import Call, lowers
from lockstep._capture.sizes import Shape, floor_divide, is_fixed, product


@lowers("linear")
def linear(_: Call | None, x: Value, weight: Value, bias: Value | None) -> Value:
    weight = weight.with_rank(2)
    shape = (*x.shape[:-1], weight.shape[0])
    if bias is None or bias.shape == shape[-1:]:
        return x.then("linear", weight, *filter(None, [bias]), shape=shape)
    return a.add(x.then("linear", weight, shape=shape), bias)


@lowers("matmul mm bmm")
def matmul(_: Call | None, x: Value, y: Value) -> Value:
    x, y = a.cast(x), a.cast(y)
    if y.rank <= 2:
        return linear(None, x, y if y.rank == 1 else y.permute(1, 0), None)
    rank = max(x.rank, y.rank)
    x, y = x.with_rank(rank), y.with_rank(rank)
    batch = a.broadcast(x.shape[:-2], y.shape[:-2])
    return x.then("matmul", y, shape=(*batch, x.shape[-2], y.shape[-1]))


@lowers("addmm baddbmm")
def _addmm(_: Call, bias: Value, x: Value, y: Value, beta: float, alpha: float) -> Value:
    if (beta, alpha, y.rank) == (1, 1, 2):
        return linear(None, x, y.permute(1, 0), bias)
    products = a.mul(matmul(None, x, y), alpha)
    return products if beta == 0 else a.add(products, a.mul(bias, beta))


def _unrepeated(heads: Value) -> Value:
    """transformers repeats grouped keys and values by expand and reshape."""
    source = heads.inputs[0] if heads.op == "reshape" else heads
    if source.op != "expand" or source.rank != 5:
        return heads
    shared = source.inputs[0]
    fits = shared.shape == source.resized(2, 1) and source.shape[3:] == heads.shape[2:]
    return shared.select(2, 0) if fits and source.shape[0] == heads.shape[0] else heads


@lowers("scaled_dot_product_attention")
def _attention(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: Any,
    _: bool,
) -> Value:
    if mask is not None:
        mask = mask.unexpanded()
        mask = a.where(mask, 0.0, -math.inf) if call.argument_dtypes[3] == torch.bool else mask
    if causal:
        ahead = a.less(a.arange(q.shape[-2]).reshape(q.shape[-2], 1), a.arange(k.shape[-2]))
        mask = a.keep(-math.inf, ahead) if mask is None else a.where(ahead, -math.inf, mask)
    rank = max(q.rank, k.rank, 3)
    outer = call.shape[:-3] if rank > 3 else call.shape[:-2]

    def four_axes(x: Value, may_share: bool = False) -> Value:
        x = x.with_rank(rank)
        heads = x.shape[-3] if rank > 3 else 1
        if may_share and product(x.shape[: len(outer)]) == 1:
            return x.reshape(1, heads, *x.shape[-2:])
        return x.expand(*outer, *x.shape[len(outer) :]).reshape(
            product(outer), heads, *x.shape[-2:]
        )

    q, k, v = map(four_axes, (q, k, v))
    if _unrepeated(k).shape[1] == _unrepeated(v).shape[1]:
        k, v = _unrepeated(k), _unrepeated(v)
    if k.shape[1] != 1 and q.shape[1] == 1:
        q = q.expand(*q.resized(1, k.shape[1]))
    masks = [] if mask is None else [four_axes(mask, may_share=True)]
    masks = [it.expand(*it.resized(3, k.shape[2])) for it in masks]
    if not isinstance(scale, int | float | None) or not is_fixed(q.shape[-1]):
        q, scale = (
            a.mul(q, a.unary("power", a.scalar(q.shape[-1]), -0.5) if scale is None else scale),
            1,
        )
    numbers = (q.shape[-1] ** -0.5 if scale is None else scale), dropout
    return q.then("attention", k, v, *masks, shape=q.resized(3, v.shape[3]), numbers=numbers)


@lowers("recurrent")
def _recurrent(call: Call, projected: Value, *arguments: Any) -> Value:
    return projected.then("recurrent", *arguments[:4], shape=call.shape, integers=arguments[4:])


def _each(values: Any, count: int) -> list[Any]:
    given = list(values) if isinstance(values, Sequence) else [values]
    return given * count if len(given) == 1 else given


def _planes(x: Value, apply: Callable[[Value], Value]) -> Value:
    """Applies a function of images to each depth of [samples, channels, depth, height, width]."""
    samples, channels, depth, *sides = x.shape
    y = apply(x.move(2, 1).reshape(samples * depth, channels, *sides))
    return y.reshape(samples, depth, *y.shape[1:]).move(1, 2)


def _convolve(
    x: Value,
    weight: Value,
    bias: Value | None,
    window: list[list[int]],
    groups: int,
    shape: Shape,
    transposed: bool,
) -> Value:
    """`window` has the strides, the padding and the dilations."""
    if x.rank == 3:
        x, weight = (it.reshape(*it.shape[:2], 1, it.shape[2]) for it in (x, weight))
        window = [[first, *own] for first, own in zip((1, 0, 1), window, strict=True)]
        return _convolve(x, weight, bias, window, groups, (*shape[:2], 1, shape[2]), transposed)
    integers = [*(it for pair in window for it in pair), groups]
    if x.rank == 4 and not transposed:
        return x.then("conv2d", weight, *filter(None, [bias]), shape=shape, integers=integers)
    if x.rank == 4:
        y = x.then("conv_transpose2d", weight, shape=shape, integers=[*integers, *shape[2:]])
    else:
        y = _convolve_volumes(x, weight, window, groups, shape, transposed)
    return y if bias is None else a.add(y, bias.reshape(*bias.shape, *[1] * (x.rank - 2)))


def _convolve_volumes(
    x: Value, weight: Value, window: list[list[int]], groups: int, shape: Shape, transposed: bool
) -> Value:
    """As a sum of one convolution of images for each depth of the kernel."""
    stride, before, dilation = (it[0] for it in window)
    taps = weight.shape[2]
    if transposed:
        x, weight = spaced_out(x, 2, stride), weight.flip(2)
        stride, before = 1, dilation * (taps - 1) - before
    needed = (shape[2] - 1) * stride + dilation * (taps - 1) + 1
    x = x.pad(2, before, needed - before - x.shape[2] if transposed else before)
    plane = (shape[0] * shape[2], shape[1], *shape[3:])

    def term(tap: int) -> Value:
        rest = [it[1:] for it in window], groups, plane, transposed
        own = x.slice(2, tap * dilation, shape[2], stride)
        return _planes(own, lambda it: _convolve(it, weight.select(2, tap), None, *rest))

    return functools.reduce(a.add, map(term, range(taps)))


@lowers("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    _: Any,
    groups: int,
) -> Value:
    window = [_each(it, weight.rank - 2) for it in (stride, padding, dilation)]
    return _convolve(x, weight, bias, window, groups, call.shape, transposed)


@lowers("conv1d.default conv2d.default conv3d.default")
def _plain_convolution(call: Call, x: Value, weight: Value, *arguments: Any) -> Value:
    shape = (1,) * (weight.rank - x.rank) + call.shape
    window = [_each(it, weight.rank - 2) for it in arguments[1:4]]
    return _convolve(
        x.with_rank(weight.rank), weight, arguments[0], window, arguments[4], shape, False
    )


def _pool(
    op: str, x: Value, sides: Shape, settings: Sequence[Sequence[int]], flags: Sequence[int] = ()
) -> Value:
    """Over the last axes, which become `sides`. Each setting has a number for each of them."""
    usual = (1, 0, 1, 1)[: len(settings)]
    if x.rank == len(sides) + 1:
        return _pool(op, x.with_rank(x.rank + 1), sides, settings, flags)
    if len(sides) == 1:
        settings = [[first, *own] for first, own in zip(usual, settings, strict=True)]
        return _pool(op, x.reshape(*x.shape[:2], 1, x.shape[2]), (1, *sides), settings, flags)
    if len(sides) == 2:
        integers = [*(it for pair in settings for it in pair), *flags] or sides
        return x.then(op, shape=(*x.shape[:2], *sides), integers=integers)
    y = _planes(x, lambda it: _pool(op, it, sides[1:], [own[1:] for own in settings], flags))
    area = product(sides[1:])
    settings = [[own[0], last] for own, last in zip(settings, usual, strict=True)]
    return _pool(op, y.reshape(*y.shape[:3], area), (sides[0], area), settings, flags)


def _rank_of(call: Call) -> int:
    return int(call.target.__name__.partition("d.")[0][-1])


@lowers("max_pool1d max_pool2d max_pool3d")
def _max_pool(
    call: Call, x: Value, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Value:
    rank = _rank_of(call)
    settings = [_each(it, rank) for it in (stride or kernel, padding, dilation, kernel)]
    return _pool("max_pool2d", x, call.shape[-rank:], settings, (ceil, 0))


@lowers("avg_pool1d avg_pool2d avg_pool3d")
def _avg_pool(
    call: Call,
    x: Value,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    counts: bool,
    divisor: int | None = None,
) -> Value:
    if divisor is not None:
        raise UnsupportedError("average pooling with divisor_override")
    rank = _rank_of(call)
    settings = [_each(it, rank) for it in (stride or kernel, padding, 1, kernel)]
    return _pool("avg_pool2d", x, call.shape[-rank:], settings, (ceil, counts))


@lowers("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d")
def _adaptive_avg_pool(call: Call, x: Value, _: Any) -> Value:
    sides = call.shape[-_rank_of(call) :]
    if product(sides) == 1:
        return a.reduce("mean", x, range(-len(sides), 0))
    return _pool("adaptive_avg_pool2d", x, sides, [])


@lowers("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Value, _: Any) -> list[Value]:
    for axis in range(-_rank_of(call), 0):
        size, count = x.shape[axis], call.shape[axis]
        starts = [floor_divide(i * size, count) for i in range(count)]
        ends = [floor_divide((i + 1) * size + count - 1, count) for i in range(count)]
        windows = [
            x.slice(axis, start, end - start) for start, end in zip(starts, ends, strict=True)
        ]
        x = concat([a.reduce("amax", it, [axis]) for it in windows], axis)
    return [x, Value("the indices of adaptive max pooling", (), call.shape, True)]


@lowers(
    "upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec upsample_linear1d.vec "
    "upsample_bilinear2d.vec upsample_trilinear3d.vec upsample_bicubic2d.vec "
    "_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec "
    "_upsample_bilinear2d_aa.vec _upsample_bicubic2d_aa.vec"
)
def _interpolate(call: Call, x: Value, sizes: Any, *options: Any) -> Value:
    """Each is a matrix along each axis, which PyTorch reveals when it is given the identity."""
    if not is_fixed(*x.shape[2:], *call.shape[2:]):
        raise NeedsFixedSizesError("interpolation of a length that varies")
    # PyTorch's antialiasing goes wrong on a side of 1.
    others = [2] * (x.rank - 3)
    for axis in range(2, x.rank):
        size, count = x.shape[axis], call.shape[axis]
        factors = options[-1] and [
            options[-1][axis - 2] if i == axis else 1.0 for i in range(2, x.rank)
        ]
        basis = torch.eye(size, dtype=torch.float64).view(1, size, size, *[1] * len(others))
        basis = basis.expand(1, size, size, *others).movedim(2, axis).contiguous()
        wanted = sizes and [count if i == axis else 2 for i in range(2, x.rank)]
        found = call.target(basis, wanted, *options[:-1], factors).movedim(axis, 2)
        matrix = found.reshape(size, count, -1)[..., 0].T
        if size == count and torch.equal(matrix, torch.eye(size, dtype=torch.float64)):
            continue
        rows = [row.nonzero().flatten().tolist() for row in matrix]
        integers = [axis, *(it for row in rows for it in (len(row), *row))]
        numbers = matrix[matrix != 0].tolist()
        x = x.then("mix", shape=x.resized(axis, count), integers=integers, numbers=numbers)
    return x


def _normalised(
    x: Value, axes: Sequence[int], scale: Value | None, shift: Value | None, epsilon: float
) -> Value:
    """The scale and the shift are by channel."""
    variance, centred = a.variance(x, axes)
    y = a.mul(centred, a.unary("power", a.add(variance, epsilon), -0.5))
    for op, numbers in (("mul", scale), ("add", shift)):
        if numbers is not None:
            y = a.binary(op, y, numbers.reshape(x.shape[1], *[1] * (x.rank - 2)))
    return y


def _affine_terms(size: Any, scale: Value | None, shift: Value | None) -> tuple[Value, Value]:
    return scale or a.full((size,), 1), shift or a.full((size,), 0)


@lowers("_native_batch_norm_legit_functional")
def _batch_norm(
    _: Call,
    x: Value,
    scale: Value | None,
    shift: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    if not mean.op == variance.op == "state":
        if training:
            raise UnsupportedError("running statistics that are not a layer's own buffers")
        mean, variance = mean.detach(), variance.detach()
    terms = _affine_terms(x.shape[1], scale, shift)
    y = x.then(
        "batch_norm", *terms, mean, variance, integers=[training], numbers=(epsilon, momentum)
    )
    # The operator moves the statistics itself.
    return [y, mean, variance, mean, variance]


@lowers("_native_batch_norm_legit_no_training")
def _fixed_batch_norm(call: Call, *arguments: Any) -> Any:
    return _batch_norm(call, *(*arguments[:5], False, *arguments[5:]))


@lowers("_native_batch_norm_legit.no_stats")
def _plain_batch_norm(
    _: Call, x: Value, scale: Value | None, shift: Value | None, *numbers: Any
) -> list[Value]:
    return [_normalised(x, [0, *range(2, x.rank)], scale, shift, numbers[-1])]


@lowers("batch_norm")
def _any_batch_norm(call: Call, *arguments: Any) -> Value:
    x, scale, shift, mean = arguments[:4]
    if mean is None:
        return _plain_batch_norm(call, x, scale, shift, arguments[7])[0]
    return _batch_norm(call, *arguments[:8])[0]


@lowers("layer_norm")
def _layer_norm(
    _: Call,
    x: Value,
    shape: Shape,
    scale: Value | None,
    shift: Value | None,
    epsilon: float,
    *__: Any,
) -> Value:
    terms = [scale or a.full(tuple(shape), 1), *filter(None, [shift])] if scale or shift else []
    return x.then("layer_norm", *terms, integers=[x.rank - len(shape)], numbers=[epsilon])


@lowers("group_norm")
def _group_norm(
    _: Call,
    x: Value,
    groups: int,
    scale: Value | None,
    shift: Value | None,
    epsilon: float,
    *__: Any,
) -> Value:
    return x.then(
        "group_norm", *_affine_terms(x.shape[1], scale, shift), integers=[groups], numbers=[epsilon]
    )


@lowers("rms_norm")
def _rms_norm(_: Call, x: Value, shape: Shape, scale: Value | None, epsilon: float | None) -> Value:
    squares = a.reduce("mean", a.unary("power", x, 2), range(-len(shape), 0))
    epsilon = torch.finfo(torch.float32).eps if epsilon is None else epsilon
    y = a.mul(x, a.unary("power", a.add(squares, epsilon), -0.5))
    return y if scale is None else a.mul(y, scale)
