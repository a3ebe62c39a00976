"""Makes every random number a constant, in PyTorch and in a graph, so the two can be compared."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lockstep._capture import arithmetic as a
from lockstep._capture.graph import Value, rewritten

# Dropout then keeps everything, but still scales it.
_UNIFORM, _NORMAL = 1 / 32, 0.5


def _kept(probability: float) -> float:
    return 1 / (1 - probability) if 1 - probability > _UNIFORM else 0


def steadied(outputs: Sequence[Value]) -> list[Value]:
    def change(_: Value, value: Value) -> Value:
        if value.op in ("uniform", "normal"):
            return a.full(value.shape, _UNIFORM if value.op == "uniform" else _NORMAL)
        if value.op == "dropout":
            return a.mul(value.inputs[0], _kept(value.numbers[0]))
        if value.op == "attention":
            return a.mul(value.altered(numbers=(value.numbers[0], 0.0)), _kept(value.numbers[1]))
        return value

    return rewritten(outputs, change)


class Steady(TorchDispatchMode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return result
        given = {it.name: it.default_value for it in func._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | (kwargs or {})
        name = func.overloadpacket.__name__.rstrip("_").removesuffix("_like")
        if name == "native_dropout" and given["train"] is not False:
            return args[0] * _kept(args[1]), torch.full_like(result[1], _kept(args[1]) > 0)
        low, high = given.get("from", given.get("low", 0)), given.get("to", given.get("high", 1))
        values: dict[str, Callable[[], Any]] = {
            "rand": lambda: _UNIFORM,
            "uniform": lambda: low + _UNIFORM * (high - low),
            "randint": lambda: low + int(_UNIFORM * (high - low)),
            "randn": lambda: _NORMAL,
            "normal": lambda: given["mean"] + _NORMAL * given["std"],
            "bernoulli": lambda: given.get("p", args[0]) > _UNIFORM,
            "exponential": lambda: -torch.tensor(-_UNIFORM).double().log1p() / given["lambd"],
            "randperm": lambda: torch.arange(len(result)),
        }
        return result.copy_(torch.as_tensor(values[name]())) if name in values else result
