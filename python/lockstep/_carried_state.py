"""Finds tensors that one forward pass leaves for the next, which export takes for constants."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lockstep._capture.objective import Objective
from lockstep._capture.randomness import Steady
from lockstep._data.source import Array
from lockstep._eager import Eager

Attribute = tuple[nn.Module, str]


def _has_memory(value: Any) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.layout == torch.strided and value.numel() > 0


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(objective: Objective) -> dict[Attribute, Tensor]:
    """Views, which keep their memory when an attribute or its `data` is assigned to."""
    return {
        (layer, name): it.data
        for layer in objective.modules()
        for name, it in (vars(layer) | layer._buffers | layer._parameters).items()
        if _has_memory(it)
    }


class _Writes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.written: set[int] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func._schema.is_mutable:
            target = (kwargs or {}).get("out", args[:1])
            self.written.update(map(_memory, filter(_has_memory, tree_leaves(target))))
        return func(*args, **kwargs or {})


@contextmanager
def changes_to(objective: Objective) -> Iterator[list[Attribute]]:
    """Afterwards, the list has what was assigned to, and plain attributes changed in place.

    Export itself sees a parameter or a buffer change in place.
    """
    before = _tensors(objective)
    changed: list[Attribute] = []
    with _Writes() as writes:
        yield changed
    changed += [
        (layer, name)
        for (layer, name), it in _tensors(objective).items()
        if (layer, name) not in before
        or _memory(before[layer, name]) != _memory(it)
        or (name in vars(layer) and _memory(it) in writes.written)
    ]


class _Flow(Steady):
    """Follows what is computed from some attributes."""

    def __init__(self, sources: dict[Attribute, Tensor]) -> None:
        super().__init__()
        self._sources: dict[int, set[Attribute]] = {}
        # So that their memory is not used again.
        self._kept: list[Tensor] = []
        self.read_by_python: set[Attribute] = set()
        for key, it in sources.items():
            self._mark(it, {key})

    def _mark(self, tensor: Tensor, keys: set[Attribute]) -> None:
        self._sources.setdefault(_memory(tensor), set()).update(keys)
        self._kept.append(tensor)

    def sources_of(self, values: Any) -> set[Attribute]:
        tensors = filter(_has_memory, tree_leaves(values))
        return {key for it in tensors for key in self._sources.get(_memory(it), ())}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if keys := self.sources_of((args, kwargs)):
            if isinstance(result, int | float):
                self.read_by_python |= keys
            for it in filter(_has_memory, tree_leaves(result)):
                self._mark(it, keys)
        return result


def _read(eager: Eager, batch: Sequence[Array], keys: list[Attribute]) -> set[Attribute]:
    """Those on whose present values the next pass's results depend."""
    tensors = _tensors(eager.objective)
    flow = _Flow({key: tensors[key] for key in keys if key in tensors})
    with flow:
        outputs = eager.outputs(batch)
    return flow.sources_of(outputs) | flow.read_by_python


def carried_state(
    eager: Eager, batch: Sequence[Array], changed: list[Attribute]
) -> list[Attribute]:
    """Of those that a first training pass changed, all but caches and what is only for logging."""
    objective = eager.objective
    if not changed:
        return []
    with objective.borrowed(training=True):
        with Steady():
            eager.outputs(batch)
            before = _tensors(objective)
            with changes_to(objective) as moving:
                eager.outputs(batch)
        after, read = _tensors(objective), _read(eager, batch, moving)
        with objective.borrowed(training=False):
            read |= _read(eager, batch, moving)

    def is_saved_stale(layer: nn.Module, name: str) -> bool:
        is_saved = name in layer._buffers.keys() - layer._non_persistent_buffers_set
        is_ours = name == "num_batches_tracked"
        return is_saved and not is_ours and not torch.equal(before[layer, name], after[layer, name])

    weights = [(layer, name) for layer, name in changed if name in layer._parameters]
    return weights + [key for key in moving if key in read or is_saved_stale(*key)]
