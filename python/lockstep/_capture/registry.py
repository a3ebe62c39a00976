"""How each of PyTorch's operators becomes lockstep's. Decompositions cover the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from lockstep._capture.graph import Value
from lockstep._capture.heads import Head
from lockstep._capture.sizes import Shape


@dataclass
class Call:
    """What a lowering knows beside its arguments."""

    target: Any
    shapes: list[Shape]
    dtype: torch.dtype
    """Of the first result."""
    argument_dtypes: list[torch.dtype | None]
    bounds: list[tuple[Value, int, int | None]]
    """Takes indices, the size that they must be below, and a value that is exempt."""
    heads: list[Head]
    """Takes the losses that could be fused with their linear layer."""

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @property
    def is_integer(self) -> bool:
        return stores_integers(self.dtype)


def stores_integers(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype == torch.bool)


Lowering = Callable[..., Value | Sequence[Value]]
"""It takes a Call, and then every argument of the operator's schema in order.

Its results are cast, and expanded or reshaped, to what PyTorch gives.
"""

LOWERINGS: dict[str, Lowering] = {}
_Own = TypeVar("_Own", bound=Lowering)


def lowers(names: str) -> Callable[[_Own], _Own]:
    """Each name is an operator's, or one overload's, as in `max.dim`."""

    def register(lowering: _Own) -> _Own:
        LOWERINGS.update(dict.fromkeys(names.split(), lowering))
        return lowering

    return register


def lowering_of(target: Any) -> Lowering | None:
    if getattr(target, "namespace", "") not in ("aten", "prims", "lockstep"):
        return None
    name = target.__name__
    return LOWERINGS.get(name) or LOWERINGS.get(name.partition(".")[0])
