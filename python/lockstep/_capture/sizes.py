"""Sizes that may follow from the number of samples, or from lengths that vary."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import sympy
from torch.utils._sympy.functions import FloorDiv

Size = Any
"""An int, or a SymPy expression in the symbols below."""
Shape = tuple[Size, ...]

SAMPLES = sympy.Symbol("samples", integer=True, positive=True)
"""Of the batch, until a graph is partitioned, and then of the shard."""
BATCH = sympy.Symbol("batch", integer=True, positive=True)
LENGTHS = tuple(sympy.Symbol(f"length{i}", integer=True, positive=True) for i in range(4))


def plain(size: Size) -> Size:
    return int(size) if isinstance(size, sympy.Integer) else size


def is_fixed(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def mentions(size: Size, symbol: Size = SAMPLES) -> bool:
    return not isinstance(size, int) and symbol in size.free_symbols


def axes_with(shape: Shape, symbol: Size = SAMPLES) -> list[int]:
    return [axis for axis, size in enumerate(shape) if mentions(size, symbol)]


def substituted(sizes: Iterable[Size], values: Mapping[Size, Size]) -> Shape:
    exact = {symbol: sympy.sympify(value) for symbol, value in values.items()}
    return tuple(it if isinstance(it, int) else plain(it.xreplace(exact)) for it in sizes)


def product(sizes: Iterable[Size]) -> Size:
    return plain(math.prod(sizes))


def floor_divide(size: Size, divisor: Size) -> Size:
    return size // divisor if is_fixed(size, divisor) else plain(FloorDiv(size, divisor))


@functools.lru_cache(maxsize=4096)
def quotient(size: Size, divisor: Size) -> Size | None:
    """None unless it is a whole number whatever the symbols are."""
    if is_fixed(size, divisor):
        return size // divisor if size % divisor == 0 else None
    result = sympy.sympify(size) / divisor
    result = result if result.is_integer else sympy.cancel(result)
    return plain(result) if result.is_integer else None
