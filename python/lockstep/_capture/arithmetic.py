"""Element-wise functions and reductions of values, which broadcast and take numbers too."""

import functools
from collections.abc import Iterable
from typing import Any

import sympy
import torch

from lockstep._capture.graph import UnsupportedError, Value
from lockstep._capture.sizes import Shape, Size, axes_with, plain, product

Operand = Any
"""A Value, a number or a Size."""

_INT32 = torch.iinfo(torch.int32)


def scalar(number: Operand, is_integer: bool = False) -> Value:
    if not isinstance(number, sympy.Expr) or number.is_number:
        if is_integer:
            return Value("integer", (), (), True, (int(max(_INT32.min, min(number, _INT32.max))),))
        return Value("number", (), (), numbers=(float(number),))
    if number.is_integer:
        return Value("integer" if is_integer else "size", (), (), is_integer, (number,))
    parts = [scalar(it) for it in number.args]
    kind = type(number).__name__
    if kind in ("ToFloat", "OpaqueUnaryFn_sqrt"):
        return parts[0] if kind == "ToFloat" else unary("power", parts[0], 0.5)
    ops = {"Add": "add", "Mul": "mul", "Pow": "pow", "FloatPow": "pow", "IntTrueDiv": "div"}
    ops |= {"FloatTrueDiv": "div", "Max": "maximum", "Min": "minimum"}
    if kind not in ops:
        raise UnsupportedError(f"{kind} of a size")
    return cast(functools.reduce(functools.partial(binary, ops[kind]), parts), is_integer)


def constant(tensor: torch.Tensor) -> Value:
    shape = tuple(tensor.shape)
    is_integer = not (tensor.is_floating_point() or tensor.dtype == torch.bool)
    if tensor.is_complex():
        raise UnsupportedError("complex numbers")
    if tensor.numel() == 0:
        return Value("empty", (), shape, is_integer)
    small = tensor.detach().cpu()
    for axis in range(small.dim()):
        if small.shape[axis] > 1 and (small == small.narrow(axis, 0, 1)).all():
            small = small.narrow(axis, 0, 1)
    if small.numel() == 1:
        return full(shape, small.item(), is_integer)
    # Booleans are stored as bytes, which a graph reads as integers.
    stored = Value("constant", (), tuple(small.shape), not small.is_floating_point(), data=small)
    return cast(stored, is_integer).expand(*shape)


def known(x: Value) -> torch.Tensor | None:
    """Its elements, if it is a constant of integers."""
    source = x.unexpanded()
    source = source.inputs[0] if source.op == "reshape" else source
    if not all(isinstance(size, int) for size in (*x.shape, *source.integers)):
        return None
    data = torch.tensor(source.integers[0]) if source.op == "integer" else source.data
    return None if data is None else data.reshape(x.unexpanded().shape).expand(x.shape)


def full(shape: Shape, number: Operand, is_integer: bool = False) -> Value:
    return cast(number, is_integer).expand(*shape)


def arange(count: Size) -> Value:
    return Value("arange", (), (plain(count),), True, (plain(count),))


def cast(x: Operand, is_integer: bool = False) -> Value:
    if not isinstance(x, Value):
        return scalar(x, is_integer)
    if x.is_integer == is_integer:
        return x
    source = x.unexpanded()
    return Value("convert", (source,), source.shape, is_integer).expand(*x.shape)


def unary(op: str, x: Value, a: float = 0, b: float = 0) -> Value:
    return cast(x).unexpanded().then(op, numbers=(a, b)).expand(*x.shape)


def affine(x: Value, factor: float, term: float = 0) -> Value:
    return x if (factor, term) == (1, 0) else unary("affine", x, factor, term)


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)


def _is_integer(x: Operand) -> bool:
    if isinstance(x, sympy.Expr):
        return bool(x.is_integer)
    return x.is_integer if isinstance(x, Value) else isinstance(x, int)


def binary(op: str, a: Operand, b: Operand) -> Value:
    """In integers if both are."""
    is_integer = _is_integer(a) and _is_integer(b)
    if not is_integer and op in ("add", "sub", "mul") and isinstance(b, int | float):
        return (
            affine(cast(a), b, 0) if op == "mul" else affine(cast(a), 1, b if op == "add" else -b)
        )
    if not is_integer and op in ("add", "sub", "mul") and isinstance(a, int | float):
        return affine(cast(b), -1, a) if op == "sub" else binary(op, b, a)
    a, b = cast(a, is_integer), cast(b, is_integer)
    shape = broadcast(a.shape, b.shape)
    left, right = (cast(it, is_integer).unexpanded().with_rank(len(shape)) for it in (a, b))
    return left.then(op, right, shape=broadcast(left.shape, right.shape)).expand(*shape)


def add(a: Operand, b: Operand) -> Value:
    return binary("add", a, b)


def sub(a: Operand, b: Operand) -> Value:
    return binary("sub", a, b)


def mul(a: Operand, b: Operand) -> Value:
    return binary("mul", a, b)


def div(a: Operand, b: Operand) -> Value:
    return binary("div", cast(a), cast(b))


def less(a: Operand, b: Operand) -> Value:
    return cast(binary("less", a, b))


def equal(a: Operand, b: Operand) -> Value:
    return cast(binary("equal", a, b))


def negated(condition: Value) -> Value:
    return affine(condition, -1, 1)


def keep(x: Operand, condition: Value) -> Value:
    """It is 0 where the condition is, even in place of a NaN, and so is its gradient."""
    if isinstance(x, Value) and x.is_integer:
        return mul(x, cast(condition, True))
    return binary("keep", cast(x), condition)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    if _is_integer(a) and _is_integer(b):
        return add(b, mul(cast(condition, True), sub(a, b)))
    a, b = cast(a), cast(b)
    shape = broadcast(condition.shape, a.shape, b.shape)
    if _is_zero(a) or _is_zero(b):
        return (keep(a, condition) if _is_zero(b) else keep(b, negated(condition))).expand(*shape)
    return add(keep(a, condition), keep(b, negated(condition)))


def _is_zero(x: Value) -> bool:
    while x.op in ("expand", "reshape"):
        x = x.inputs[0]
    return x.op == "number" and x.numbers[0] == 0


def floor_divide(a: Operand, b: Operand) -> Value:
    return binary("div", a, b) if _is_integer(a) and _is_integer(b) else unary("floor", div(a, b))


def root(x: Value, degree: float = 2) -> Value:
    """Its gradient at 0 is 0, as that of a norm is."""
    return keep(unary("power", add(x, equal(x, 0.0)), 1 / degree), x)


def reduce(op: str, x: Value, axes: Iterable[int]) -> Value:
    """`op` is sum, mean or amax. The axes stay, with size 1."""
    chosen = sorted({x.axis(axis) for axis in axes if x.rank and x.shape[axis] != 1})
    across = [axis for axis in chosen if axis in axes_with(x.shape)]
    if op == "amax" and across and across != chosen:
        # Less is then left to join.
        return reduce(op, reduce(op, x, set(chosen) - set(across)), across)
    if op == "sum" and x.is_integer and not across:
        for axis in chosen:
            x = cumsum(x, axis).slice(axis, x.shape[axis] - 1, 1)
        return x
    if not chosen:
        return x
    shape = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
    return cast(x).then(op, shape=shape, integers=chosen)


def total(x: Value) -> Value:
    return reduce("sum", x, range(x.rank)).reshape()


def mean(x: Value) -> Value:
    return reduce("mean", x, range(x.rank)).reshape()


def cumsum(x: Value, axis: int) -> Value:
    return x.around(x.axis(axis)).then("cumsum").reshape(*x.shape)


def variance(x: Value, axes: Iterable[int], correction: float = 0) -> tuple[Value, Value]:
    """And the centred values."""
    axes = list(axes)
    centred = sub(x, reduce("mean", x, axes))
    squares = unary("power", centred, 2)
    if correction == 0:
        return reduce("mean", squares, axes), centred
    count = scalar(product(x.shape[axis] for axis in axes))
    return div(reduce("sum", squares, axes), sub(count, correction)), centred


def shifted_log_sum(x: Value, axes: Iterable[int]) -> tuple[Value, Value, Value]:
    """The largest along the axes, x less that, and the logarithm of the sum of its exponentials."""
    axes = list(axes)
    largest = binary("maximum", reduce("amax", x.detach(), axes), -3e38)
    shifted = sub(x, largest)
    return largest, shifted, unary("log", reduce("sum", unary("exp", shifted), axes))
