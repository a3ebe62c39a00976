"""Arrays and data sets of tuples or dicts, all as samples with named fields."""

import hashlib
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lockstep._api import Error

Array = NDArray[Any]
Sample = dict[str, Array]


def as_array(value: Any, where: str) -> Array:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise Error(
            "INVALID_ARGUMENT",
            f"{where}: needs numbers of one shape, but has {type(value).__name__}",
        )
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def _is_text(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.size > 0 and _is_text(value.flat[0])
    if isinstance(value, list | tuple):
        return len(value) > 0 and _is_text(value[0])
    return isinstance(value, str | bytes)


def _named(item: Any) -> dict[str, Any]:
    """Text is left out, as transformers' Trainer leaves out what a model cannot take."""
    if isinstance(item, Mapping):
        return {str(name): it for name, it in item.items() if not _is_text(it)}
    parts = item if isinstance(item, tuple | list) else (item,)
    return {str(i): it for i, it in enumerate(parts)}


@contextmanager
def own_generators() -> Iterator[None]:
    """Afterwards the global generators are as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def seed_generators(*key: int) -> None:
    number = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4], "little")
    random.seed(number)
    np.random.seed(number)
    torch.default_generator.manual_seed(number)


def _next_numbers() -> tuple[float, ...]:
    return random.random(), np.random.random(), torch.rand(()).item()


def _are_columns(data: Any) -> bool:
    if isinstance(data, Mapping):
        return True
    if not isinstance(data, tuple | list) or not data:
        return False
    if isinstance(data, list):
        return len(data) == 2 and not isinstance(data[0], tuple | Mapping | str)
    return all(hasattr(it, "__len__") and not isinstance(it, tuple | Mapping) for it in data)


def _by_position(columns: Any) -> Any:
    """pandas would look an index up among its labels, which after a shuffle are other rows'."""

    def plain(column: Any) -> Any:
        return column.to_numpy() if hasattr(column, "iloc") else column

    if isinstance(columns, Mapping):
        return {name: plain(it) for name, it in columns.items()}
    return tuple(map(plain, columns))


class Source:
    """Sample i of epoch e is drawn with the global generators seeded by the job's seed, e and i."""

    def __init__(
        self, data: Any, argument: str, seed: int, collate: Callable[[list[Any]], Any] | None
    ) -> None:
        self.argument, self._seed, self.collate = argument, seed, collate
        if isinstance(data, torch.utils.data.DataLoader):
            raise Error(
                "INVALID_ARGUMENT", f"{argument}: give the loader's dataset, and a batch_size"
            )
        if type(data) is torch.utils.data.TensorDataset:
            data = data.tensors
        self._has_columns = _are_columns(data)
        self._data = data = _by_position(data) if self._has_columns else data
        sizes = (
            {len(it) for it in (data.values() if isinstance(data, Mapping) else data)}
            if self._has_columns
            else set()
        )
        if len(sizes) > 1:
            raise Error(
                "INVALID_ARGUMENT",
                f"{argument}: its fields have {' and '.join(map(str, sorted(sizes)))} samples",
            )
        endless = isinstance(data, torch.utils.data.IterableDataset) or not hasattr(data, "__len__")
        self.size = sizes.pop() if sizes else 0 if endless else len(data)
        if self.size == 0:
            raise Error(
                "INVALID_ARGUMENT", f"{argument}: needs a path, arrays, or a Dataset with a length"
            )
        self.is_random = False
        """Known once its samples have been drawn."""
        with own_generators():
            self.has_names = isinstance(
                self.collate([self._item(0)]) if self.collate else self._item(0), Mapping
            )

    def columns(self) -> Sample | None:
        """If it is of arrays that need no padding."""
        named = _named(self._data) if self._has_columns and not self.collate else None
        if named is None or any(
            isinstance(it, list | tuple) or getattr(it, "dtype", None) == np.object_
            for it in named.values()
        ):
            return None
        return {name: as_array(it, f"{self.argument}: {name}") for name, it in named.items()}

    def _item(self, index: int) -> Any:
        if not self._has_columns:
            return self._data[index]
        if isinstance(self._data, Mapping):
            return {name: it[index] for name, it in self._data.items()}
        return tuple(it[index] for it in self._data)

    def _drawn(self, epoch: int, index: int) -> Any:
        if self._has_columns or isinstance(self._data, list | tuple):
            return self._item(index)
        seed_generators(self._seed, epoch, index)
        item = self._item(index)
        if not self.is_random and epoch == 0 and index % (1 + self.size // 1000) == 0:
            after = _next_numbers()
            seed_generators(self._seed, epoch, index)
            self.is_random = after != _next_numbers()
        return item

    def samples(self, epoch: int, indices: Sequence[int]) -> list[Sample]:
        """With a collate function, they are one batch's rows. Call it within own_generators."""
        items = [self._drawn(epoch, int(index)) for index in indices]
        if self.collate is None:
            return [
                {
                    name: as_array(it, f"{self.argument}: sample {index}: {name}")
                    for name, it in _named(item).items()
                }
                for index, item in zip(indices, items, strict=True)
            ]
        seed_generators(self._seed, epoch, *map(int, indices), -1)
        batch = {
            name: as_array(it, f"collate_fn: {name}")
            for name, it in _named(self.collate(items)).items()
        }
        for name, array in batch.items():
            if array.shape[:1] != (len(items),):
                raise Error(
                    "INVALID_ARGUMENT",
                    f"collate_fn: {name} is {array.shape}, "
                    f"but must have a row for each of {len(items)} samples",
                )
        return [{name: it[i] for name, it in batch.items()} for i in range(len(items))]

    def is_repeatable(self) -> bool:
        """False if it has a generator of its own, which no seed reaches."""
        indices = range(0, self.size, 1 + self.size // 8)
        with own_generators():
            first, again = (self.samples(1, indices) for _ in range(2))
        return all(
            np.array_equal(a[name], b[name], equal_nan=True)
            for a, b in zip(first, again, strict=True)
            for name in a
        )
