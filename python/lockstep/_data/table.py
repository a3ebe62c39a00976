"""All of a source's samples, by field, in arrays that may lie on disk."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lockstep._api import Error
from lockstep._data.source import Array, Sample, Source, own_generators

_BYTES_AT_ONCE = 1 << 26


@dataclass
class Column:
    values: Array
    """With a row for each sample, or else the samples' rows one after another."""
    starts: Array | None = None
    """Of each sample's rows, and then the end of the last."""

    def __getitem__(self, index: int) -> Array:
        if self.starts is None:
            return np.asarray(self.values[index])
        return self.values[self.starts[index] : self.starts[index + 1]]

    def lengths(self) -> Array:
        """Along each sample's first axis."""
        if self.starts is not None:
            return np.diff(self.starts)
        return np.full(len(self.values), self.values.shape[1] if self.values.ndim > 1 else -1)

    def pieces(self, indices: Array) -> Iterator[Array]:
        if self.starts is not None:
            yield from (self[index] for index in indices)
            return
        step = 1 + _BYTES_AT_ONCE // max(1, self.values[:1].nbytes)
        yield from (self.values[indices[i : i + step]] for i in range(0, len(indices), step))


@dataclass
class Table:
    columns: dict[str, Column]
    indices: Array
    """Of its samples, in the columns and in their source."""

    @staticmethod
    def of(arrays: Sample) -> Table:
        return Table(
            {name: Column(it) for name, it in arrays.items()},
            np.arange(len(next(iter(arrays.values())))),
        )

    def __len__(self) -> int:
        return len(self.indices)

    def part(self, places: Array | Sequence[int]) -> Table:
        return Table(self.columns, self.indices[places])

    def samples(self) -> list[Sample]:
        return [{name: it[index] for name, it in self.columns.items()} for index in self.indices]

    def lengths(self, name: str) -> Array:
        return self.columns[name].lengths()[self.indices]


class _ColumnWriter:
    def __init__(self, file: BinaryIO, first: Array) -> None:
        self._file, self._first, self._lengths = file, first, list[int]()

    def add(self, array: Array, where: str) -> None:
        if self._first.size == 0:
            self._first = array
        first = self._first
        same_kind = (
            array.dtype == first.dtype
            or np.can_cast(array.dtype, first.dtype)
            or first.dtype.kind == "f"
        )
        if array.size > 0 and (
            array.shape[1:] != first.shape[1:] or array.ndim != first.ndim or not same_kind
        ):
            raise Error(
                "INVALID_ARGUMENT",
                f"{where} is {array.shape} {array.dtype}, "
                f"but the first is {first.shape} {first.dtype}; only the first axis may vary",
            )
        self._file.write(array.astype(first.dtype, copy=False).tobytes())
        self._lengths.append(len(array) if array.ndim else 1)

    def finish(self, where: str) -> Column:
        self._file.flush()
        if self._first.size == 0:
            raise Error("INVALID_ARGUMENT", f"{where} is empty in every sample")
        values = np.memmap(self._file, self._first.dtype, "r")
        if len(set(self._lengths)) == 1:
            return Column(values.reshape(-1, *self._first.shape))
        return Column(values.reshape(-1, *self._first.shape[1:]), np.cumsum([0, *self._lengths]))


def read_table(
    source: Source, folder: Path, batch_size: int, indices: Array | None = None
) -> Table:
    """The first epoch's draw. A collate function is given batches of this size, in order."""
    if arrays := source.columns():
        return Table.of(arrays) if indices is None else Table.of(arrays).part(indices)
    wanted = np.arange(source.size) if indices is None else indices
    writers: dict[str, _ColumnWriter] = {}
    with ExitStack() as files, own_generators():
        for start in range(0, len(wanted), batch_size):
            own = wanted[start : start + batch_size].tolist()
            for index, sample in zip(own, source.samples(0, own), strict=True):
                where = f"{source.argument}: sample {index}"
                writers = writers or {
                    name: _ColumnWriter(files.enter_context(tempfile.TemporaryFile(dir=folder)), it)
                    for name, it in sample.items()
                }
                if not sample or sample.keys() != writers.keys():
                    raise Error(
                        "INVALID_ARGUMENT",
                        f"{where} has numbers in {list(sample)}, "
                        f"but the first has them in {list(writers)}",
                    )
                for name, array in sample.items():
                    writers[name].add(array, f"{where}: {name}")
        return Table(
            {name: it.finish(f"{source.argument}: {name}") for name, it in writers.items()},
            np.arange(len(wanted)),
        )
