"""Writes arrays and data sets as a folder of NumPy files, which a job can read."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lockstep._api import Error


def _array(value: Any) -> NDArray[Any]:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise Error("INVALID_ARGUMENT", f"data: needs numbers, but has {type(value).__name__}")
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def write_split(data: Any, folder: Path, split: str) -> tuple[int, ...]:
    """`data` is (samples, labels), or a sequence of (sample, label). Returns a sample's shape."""
    folder.mkdir(exist_ok=True)
    x_file, y_file = folder / f"x_{split}.npy", folder / f"y_{split}.npy"
    if isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], tuple):
        samples, labels = map(_array, data)
        np.save(x_file, np.ascontiguousarray(samples))
        np.save(y_file, np.ascontiguousarray(labels))
        return tuple(samples.shape[1:])
    if isinstance(data, torch.utils.data.DataLoader):
        raise Error("INVALID_ARGUMENT", "data: give the loader's dataset, and a batch_size")
    endless = isinstance(data, torch.utils.data.IterableDataset) or not hasattr(data, "__len__")
    if endless or len(data) == 0:
        raise Error(
            "INVALID_ARGUMENT", "data: needs a path, two arrays, or a Dataset with a length"
        )

    first = _array(data[0][0])
    # On disk, so that the data set need not fit in memory.
    stored = np.lib.format.open_memmap(x_file, "w+", first.dtype, (len(data), *first.shape))
    numbers = []
    for index in range(len(data)):
        sample, label = map(_array, data[index][:2])
        if (sample.shape, sample.dtype) != (first.shape, first.dtype):
            cause = f"{sample.shape} {sample.dtype}, but the first is {first.shape} {first.dtype}"
            raise Error("INVALID_ARGUMENT", f"data: sample {index} is {cause}")
        stored[index] = sample
        numbers.append(label)
    stored.flush()
    np.save(y_file, np.stack(numbers))
    return tuple(first.shape)


def files_of_bytes(folder: Path) -> list[Path]:
    files = sorted(folder.glob("x_*.npy"))
    return [file for file in files if np.load(file, mmap_mode="r").dtype == np.uint8]


def widen(file: Path) -> None:
    """A job divides unsigned bytes by 255, and takes other integers as they are."""
    narrow = np.load(file, mmap_mode="r")
    draft = file.with_name("wide.npy")
    wide = np.lib.format.open_memmap(draft, "w+", np.int16, narrow.shape)
    wide[:] = narrow
    wide.flush()
    draft.replace(file)
