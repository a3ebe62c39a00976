"""Functions of each element, and tensors made from nothing."""

import math
from collections.abc import Callable
from typing import Any

import torch

from lockstep._capture import arithmetic as a
from lockstep._capture.arithmetic import Operand
from lockstep._capture.graph import UnsupportedError, Value
from lockstep._capture.registry import LOWERINGS, Call, lowers


def _define(names: str, function: Callable[..., Value]) -> None:
    """For a function that needs nothing of the Call."""
    lowers(names)(lambda _, *arguments: function(*arguments))


def _named(op: str, first: float = 0, second: float = 0) -> Callable[[Value], Value]:
    return lambda x: a.unary(op, x, first, second)


def _sign(x: Value) -> Value:
    return a.sub(a.less(0, x), a.less(x, 0))


def _floor(x: Value) -> Value:
    return x if x.is_integer else a.unary("floor", x)


def _trunc(x: Value) -> Value:
    return x if x.is_integer else a.mul(_sign(x), _floor(a.unary("abs", x)))


def _round(x: Value) -> Value:
    """To even on a tie."""
    low = _floor(x)
    rest, is_odd = a.sub(x, low), a.sub(low, a.mul(_floor(a.mul(low, 0.5)), 2))
    return a.add(low, a.add(a.less(0.5, rest), a.mul(a.equal(rest, 0.5), is_odd)))


def _nonzero(x: Value) -> Value:
    return a.negated(a.equal(x, 0))


def _atan(x: Value) -> Value:
    # Three halvings of the angle leave a short series. The first is safe for a large x.
    small = a.binary("minimum", a.binary("maximum", x, -1e18), 1e18)
    for _ in range(3):
        small = a.div(small, a.add(a.unary("power", a.add(a.mul(small, small), 1), 0.5), 1))
    square, series = a.mul(small, small), a.scalar(1 / 9)
    for term in (-1 / 7, 1 / 5, -1 / 3, 1):
        series = a.add(a.mul(series, square), term)
    return a.mul(a.mul(small, series), 8)


def _asin(x: Value) -> Value:
    cosine = a.unary("power", a.mul(a.sub(1, x), a.add(x, 1)), 0.5)
    return a.mul(_atan(a.div(x, a.add(cosine, 1))), 2)


def _at_most(x: Operand, y: Operand) -> Value:
    return a.add(a.less(x, y), a.equal(x, y))


def _remainder(x: Operand, y: Operand) -> Value:
    return a.sub(x, a.mul(a.floor_divide(x, y), y))


def _power(x: Operand, y: Operand) -> Value:
    if isinstance(y, int) and 0 < y < 5 and isinstance(x, Value) and x.is_integer:
        return x if y == 1 else a.mul(x, _power(x, y - 1))
    if isinstance(y, int | float):
        return a.unary("power", x, y) if y != 0 else a.full(x.shape, 1)
    return a.binary("pow", a.cast(x), a.cast(y))


for _op in [
    "cos",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sigmoid",
    "silu",
    "sin",
    "tanh",
    "hardswish",
]:
    _define(_op, _named(_op))
_SIMPLE: dict[str, Callable[..., Value]] = {
    "sqrt": _named("power", 0.5),
    "rsqrt": _named("power", -0.5),
    "reciprocal": _named("power", -1),
    "hardsigmoid": _named("hardsigmoid", 1 / 6, 0.5),
    "relu6": _named("clip", 0, 6),
    "hardtanh": lambda x, low, high: a.unary("clip", x, low, high),
    "leaky_relu": lambda x, slope: a.unary("leaky_relu", x, slope),
    "relu": lambda x: a.binary("maximum", x, 0) if x.is_integer else a.unary("relu", x),
    "abs": lambda x: a.binary("maximum", x, a.sub(0, x)) if x.is_integer else a.unary("abs", x),
    "square": lambda x: _power(x, 2),
    "neg": lambda x: a.mul(x, -1),
    "gelu": lambda x, approximate: a.unary("gelu_tanh" if approximate == "tanh" else "gelu", x),
    "elu": lambda x, alpha, scale, inner: a.mul(
        a.unary("elu", x, alpha)
        if inner == 1
        else a.where(a.less(0, x), x, a.unary("elu", a.mul(x, inner), alpha)),
        scale,
    ),
    "softplus": lambda x, beta, threshold: a.where(
        a.less(threshold, a.mul(x, beta)), x, a.mul(a.unary("softplus", a.mul(x, beta)), 1 / beta)
    ),
    "mish": lambda x: a.mul(x, a.unary("tanh", a.unary("softplus", x))),
    "log_sigmoid": lambda x: a.mul(a.unary("softplus", a.mul(x, -1)), -1),
    "log2": lambda x: a.mul(a.unary("log", x), 1 / math.log(2)),
    "log10": lambda x: a.mul(a.unary("log", x), 1 / math.log(10)),
    "exp2": lambda x: a.unary("exp", a.mul(x, math.log(2))),
    "tan": lambda x: a.div(a.unary("sin", x), a.unary("cos", x)),
    "sinh": lambda x: a.mul(a.sub(a.unary("expm1", x), a.unary("expm1", a.mul(x, -1))), 0.5),
    "cosh": lambda x: a.mul(a.add(a.unary("exp", x), a.unary("exp", a.mul(x, -1))), 0.5),
    "atanh": lambda x: a.mul(a.sub(a.unary("log1p", x), a.unary("log1p", a.mul(x, -1))), 0.5),
    "atan": _atan,
    "asin": _asin,
    "acos": lambda x: a.sub(math.pi / 2, _asin(x)),
    "sign sgn": _sign,
    "floor": _floor,
    "ceil": lambda x: a.mul(_floor(a.mul(x, -1)), -1),
    "trunc": _trunc,
    "round.default": _round,
    "isnan": lambda x: a.negated(a.equal(x, x)),
    "isinf": lambda x: a.equal(a.unary("abs", x), math.inf),
    "logical_not": lambda x: a.equal(x, 0),
    "logical_and": lambda x, y: a.mul(_nonzero(x), _nonzero(y)),
    "logical_or": lambda x, y: a.binary("maximum", _nonzero(x), _nonzero(y)),
    "logical_xor": lambda x, y: a.negated(a.equal(_nonzero(x), _nonzero(y))),
    "lt": a.less,
    "gt": lambda x, y: a.less(y, x),
    "le": _at_most,
    "ge": lambda x, y: _at_most(y, x),
    "eq": a.equal,
    "ne": lambda x, y: a.negated(a.equal(x, y)),
    "maximum max.other": lambda x, y: a.binary("maximum", x, y),
    "minimum min.other": lambda x, y: a.binary("minimum", x, y),
    "floor_divide": a.floor_divide,
    "remainder": _remainder,
    "fmod": lambda x, y: a.sub(x, a.mul(_trunc(a.div(x, y)), y)),
    "where.self where.ScalarOther where.ScalarSelf where.Scalar": a.where,
    "masked_fill": lambda x, mask, value: a.where(mask, a.cast(value, x.is_integer), x),
    "detach": Value.detach,
}
for _names, _function in _SIMPLE.items():
    _define(_names, _function)


def _operands(call: Call, *operands: Operand) -> list[Operand]:
    """A boolean beside integers counts as an integer."""
    return [a.cast(it, call.is_integer) if isinstance(it, Value) else it for it in operands]


@lowers("add sub rsub")
def _add(call: Call, x: Operand, y: Operand, alpha: float = 1) -> Value:
    name = call.target.__name__.partition(".")[0]
    x, y = _operands(call, *((y, x) if name == "rsub" else (x, y)))
    if alpha != 1:
        y = a.mul(y, alpha) if isinstance(y, Value) else y * alpha
    if call.dtype == torch.bool:
        return a.binary("maximum", x, y)
    return a.add(x, y) if name == "add" else a.sub(x, y)


@lowers("mul")
def _mul(call: Call, x: Operand, y: Operand) -> Value:
    x, y = _operands(call, x, y)
    return _as_gelu(x, y) or a.mul(x, y)


def _as_gelu(half: Operand, gate: Operand) -> Value | None:
    """transformers spells out 0.5x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))."""

    def input_of(it: Any, op: str, *numbers: float) -> Any:
        fits = isinstance(it, Value) and it.op == op
        fits = fits and all(map(math.isclose, it.numbers, numbers))
        return it.inputs[0] if fits else None

    x = input_of(half, "affine", 0.5, 0)
    angle = input_of(input_of(gate, "affine", 1, 1), "tanh")
    cubic = input_of(angle, "affine", math.sqrt(2 / math.pi), 0)
    if x is None or input_of(cubic, "add") is not x:
        return None
    cubed = input_of(input_of(cubic.inputs[1], "affine", 0.044715, 0), "power", 3)
    return a.unary("gelu_tanh", x) if cubed is x else None


@lowers("div")
def _div(call: Call, x: Operand, y: Operand, rounding: str | None = None) -> Value:
    if rounding == "floor":
        return a.floor_divide(x, y)
    if rounding == "trunc" and call.is_integer:
        low = a.floor_divide(x, y)
        return a.add(low, a.cast(a.mul(a.less(low, 0), _nonzero(_remainder(x, y))), True))
    return _trunc(a.div(x, y)) if rounding else a.div(x, y)


@lowers("pow")
def _pow(call: Call, x: Operand, y: Operand) -> Value:
    result = _power(x, y)
    return _round(result) if call.is_integer and not result.is_integer else result


@lowers("clamp clamp_min")
def _clamp(_: Call, x: Value, low: Operand, high: Operand = None) -> Value:
    x = x if low is None else a.binary("maximum", x, low)
    return x if high is None else a.binary("minimum", x, high)


@lowers("clamp_max")
def _clamp_max(_: Call, x: Value, high: Operand) -> Value:
    return a.binary("minimum", x, high)


@lowers("bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__")
def _bitwise(call: Call, x: Operand, y: Operand) -> Value:
    op = call.target.__name__.partition(".")[0].removeprefix("bitwise_").strip("_")
    if call.is_integer:
        return a.binary(op, *_operands(call, x, y))
    if op == "xor":
        return a.negated(a.equal(x, y))
    return a.binary("mul" if op == "and" else "maximum", x, y)


@lowers("bitwise_not")
def _bitwise_not(call: Call, x: Value) -> Value:
    return a.sub(-1, x) if call.is_integer else a.negated(x)


@lowers("_to_copy convert_element_type to type_as")
def _to(call: Call, x: Value, *_: Any) -> Value:
    return _converted(x, call.argument_dtypes[0], call.dtype)


@lowers("copy")
def _copy(call: Call, _: Value, x: Value, *__: Any) -> Value:
    return _converted(x, call.argument_dtypes[1], call.dtype)


def _converted(x: Value, source: torch.dtype | None, target: torch.dtype) -> Value:
    if target == torch.bool and source != torch.bool:
        return _nonzero(x)
    if target == torch.uint8 and source not in (torch.uint8, torch.bool):
        return a.binary("and", a.cast(x, True), 255)
    return x


@lowers("clone alias contiguous lift_fresh_copy lift_fresh")
def _same(_: Call, x: Value, *__: Any) -> Value:
    return x


@lowers("full full_like fill")
def _full(call: Call, _: Any, value: Operand, *__: Any) -> Value:
    return a.full(call.shape, value, call.is_integer)


@lowers("ones ones_like new_ones")
def _ones(call: Call, *_: Any) -> Value:
    return a.full(call.shape, 1, call.is_integer)


@lowers("empty empty_like empty_strided empty_permuted new_empty zeros zeros_like new_zeros zero")
def _empty(call: Call, *_: Any) -> Value:
    return a.full(call.shape, 0, call.is_integer)


LOWERINGS["scalar_tensor"] = lambda call, value, *_: a.cast(value, call.is_integer)


@lowers("arange")
def _arange(call: Call, *arguments: Any) -> Value:
    names = [it.name for it in call.target._schema.arguments]
    given = dict(zip(names, arguments, strict=True))
    steps, start, step = a.arange(call.shape[0]), given.get("start", 0), given.get("step", 1)
    steps = steps if step == 1 else a.mul(steps, step)
    return steps if start == 0 else a.add(steps, start)


def _uniform(call: Call) -> Value:
    return Value("uniform", (), call.shape)


@lowers("rand rand_like")
def _rand(call: Call, *_: Any) -> Value:
    return _uniform(call)


@lowers("uniform")
def _between(call: Call, _: Value, low: float, high: float, *__: Any) -> Value:
    return a.affine(_uniform(call), high - low, low)


@lowers("randn randn_like")
def _randn(call: Call, *_: Any) -> Value:
    return Value("normal", (), call.shape)


@lowers("normal_functional")
def _normal_like(call: Call, _: Value, mean: float, deviation: float, *__: Any) -> Value:
    return a.affine(Value("normal", (), call.shape), deviation, mean)


@lowers("normal")
def _normal(call: Call, mean: Operand, deviation: Operand, *_: Any) -> Value:
    return a.add(a.mul(Value("normal", (), call.shape), deviation), mean).detach()


@lowers("exponential")
def _exponential(call: Call, _: Value, rate: float, *__: Any) -> Value:
    # Half of the least step keeps it from 0.
    return a.mul(a.unary("log1p", a.affine(_uniform(call), -1 + 2**-24, -(2**-25))), -1 / rate)


@lowers("bernoulli")
def _bernoulli(call: Call, x: Value, probability: Operand = None, *_: Any) -> Value:
    return a.less(_uniform(call), x if probability is None else probability)


@lowers("randint randint_like")
def _randint(call: Call, *arguments: Any) -> Value:
    given = dict(zip((it.name for it in call.target._schema.arguments), arguments, strict=True))
    low, high = given.get("low", 0), given["high"]
    if isinstance(high - low, int) and high - low > 1 << 24:
        raise UnsupportedError("random integers from a range of over 16,777,216")
    return a.add(a.cast(a.mul(_uniform(call), high - low), True), low)


@lowers("randperm")
def _randperm(call: Call, *_: Any) -> Value:
    noise = _uniform(call).around(0)
    return noise.then("argsort", integers=[0]).altered(is_integer=True)


@lowers("dropout")
def dropout(_: Call | None, x: Value, probability: float, training: bool) -> Value:
    return x.then("dropout", numbers=[probability]) if training and probability > 0 else x


@lowers("native_dropout")
def _native_dropout(call: Call, x: Value, probability: float, training: bool | None) -> list[Value]:
    mask = Value("the mask of native_dropout", (), call.shape)
    return [dropout(call, x, probability, training is not False), mask]
