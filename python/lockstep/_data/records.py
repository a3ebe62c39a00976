"""Tables as a folder of records, and samples as padded batches."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lockstep._api import Error
from lockstep._capture.capture import Field
from lockstep._capture.sizes import LENGTHS
from lockstep._data.source import Array, Sample
from lockstep._data.table import Table

IGNORED_LABEL = -100


@dataclass(frozen=True)
class Length:
    """A batch is padded to its longest sample, and then to a multiple, but not beyond `longest`."""

    multiple: int
    longest: int

    def padded(self, length: int) -> int:
        return max(length, min(-(-max(length, 1) // self.multiple) * self.multiple, self.longest))


def fields_of(tables: Sequence[Table], pad_token: int) -> list[Field]:
    """Fields whose lengths are the same in every sample share one varying length."""
    paddings = {"labels": IGNORED_LABEL, "input_ids": pad_token, "decoder_input_ids": pad_token}
    fields, groups = [], list[Array]()
    for name, column in tables[0].columns.items():
        first = column[int(np.argmax(column.lengths()))]
        for table in tables[1:]:
            other = (
                table.columns[name][int(np.argmax(table.columns[name].lengths()))]
                if name in table.columns
                else None
            )
            if other is None or (other.ndim, other.shape[1:], other.dtype.kind == "f") != (
                first.ndim,
                first.shape[1:],
                first.dtype.kind == "f",
            ):
                found = "nothing" if other is None else f"{other.shape} {other.dtype}"
                raise Error(
                    "INVALID_ARGUMENT",
                    f"eval_data: has {found} in {name}, where data has {first.shape} {first.dtype}",
                )
        dtype = torch.from_numpy(
            np.zeros(0, first.dtype if first.dtype.kind != "u" or first.itemsize == 1 else np.int64)
        ).dtype
        lengths = np.concatenate([table.lengths(name) for table in tables])
        if lengths.min() == lengths.max():
            fields.append(Field(name, dtype, first.shape))
            continue
        group = next((i for i, it in enumerate(groups) if np.array_equal(it, lengths)), len(groups))
        groups[group : group + 1] = [lengths]
        padding = paddings.get(name, 0) if dtype.is_signed else 0
        fields.append(Field(name, dtype, first.shape[1:], group, padding))
    if len(groups) > len(LENGTHS):
        raise Error(
            "INVALID_ARGUMENT",
            f"data: has {len(groups)} lengths that vary apart, and the limit is {len(LENGTHS)}",
        )
    return fields


def lengths_in(fields: Sequence[Field], tables: Sequence[Table]) -> list[Array]:
    """Each sample's, for each varying length."""
    names = {it.length: it.name for it in fields if it.length is not None}
    return [
        np.concatenate([table.lengths(names[i]) for table in tables]) for i in range(len(names))
    ]


def longest_in(fields: Sequence[Field], samples: Sequence[Sample]) -> list[int]:
    count = len({it.length for it in fields} - {None})
    return [
        max(1, *(len(sample[it.name]) for it in fields if it.length == i for sample in samples))
        for i in range(count)
    ]


def collated(
    fields: Sequence[Field], samples: Sequence[Sample], lengths: Sequence[int]
) -> list[Array]:
    arrays = []
    for field in fields:
        shape = field.shape if field.length is None else (lengths[field.length], *field.shape)
        array = np.full(
            (len(samples), *shape), field.padding, torch.zeros(0, dtype=field.dtype).numpy().dtype
        )
        for row, sample in zip(array[:, None], samples, strict=True):
            own = sample[field.name]
            if own.size > 0 and own.shape[field.length is not None :] != field.shape:
                raise Error(
                    "INVALID_ARGUMENT",
                    f"data: {field.name} is {own.shape} in one sample, which does not fit {shape}",
                )
            if own.size > 0:
                row[(0, *map(slice, own.shape))] = own
        arrays.append(array)
    return arrays


def as_stored(field: Field, array: Array, keeps_bytes: bool = True) -> Array:
    if field.dtype.is_floating_point or (keeps_bytes and field.dtype in (torch.bool, torch.uint8)):
        return array.astype(np.float32 if field.dtype.is_floating_point else np.uint8, copy=False)
    stored = array.astype(np.int32)
    if not np.array_equal(stored, array):
        raise Error(
            "INVALID_ARGUMENT",
            f"data: {field.name} has {array[stored != array].flat[0]}, "
            "but integers must fit in 32 bits",
        )
    return stored


def write_records(
    folder: Path,
    fields: Sequence[Field],
    lengths: Sequence[Length],
    train: Table,
    held: Table | None,
) -> None:
    """In the format of Records, in program.proto."""
    folder.mkdir()
    for split, table in (("train", train), ("eval", held)):
        for i, field in enumerate(fields if table else ()):
            assert table is not None
            with (folder / f"{split}-{i}.bin").open("wb") as file:
                for piece in table.columns[field.name].pieces(table.indices):
                    file.write(as_stored(field, piece).tobytes())
        for i, own in enumerate(lengths_in(fields, [table]) if table else ()):
            np.cumsum(own, dtype="<i8").tofile(folder / f"{split}-ends-{i}.bin")
    manifest: dict[str, Any] = {
        "format_version": 1,
        "fields": [it.as_message() for it in fields],
        "lengths": list(map(vars, lengths)),
        "train_samples": len(train),
        "eval_samples": len(held or ()),
    }
    (folder / "records.json").write_text(json.dumps(manifest), "utf-8")
