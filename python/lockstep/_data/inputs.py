"""From the `data` of `fit` to the job's data, and to the fields that the module is captured for."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from lockstep._api import Error
from lockstep._capture.capture import Field
from lockstep._capture.objective import Batch
from lockstep._command import is_in_s3, local_path, run, write_job
from lockstep._data.records import fields_of
from lockstep._data.source import Array, Sample, Source
from lockstep._data.table import Table, read_table

# It takes any images.
_ANY_MODEL = {"layers": ["adaptive_avg_pool2d", "flatten", {"linear": 1}, {"linear": 1_000_000}]}
_SOURCES = {"path", "dataset", "synthetic"}


def warn(text: str) -> None:
    print(f"lockstep: warning: {text}", file=sys.stderr)


@dataclass
class Inputs:
    fields: list[Field]
    arrange: Callable[[Sequence[Tensor]], Batch]
    """Makes a batch of the fields, as the module and the loss take it."""
    tables: list[Table]
    """For training, and then any for evaluation. Of images, it is only some of them."""
    counts: tuple[int, int]
    """Of the samples for training and for evaluation."""
    section: dict[str, Any] = field(default_factory=dict)
    """The job's `data`, without a path that lies in the run's folder."""
    are_records: bool = False
    """They are then still to be written."""
    draw: Callable[[int, Sequence[int]], list[Sample]] | None = None
    """If the job is fed: from an epoch and the job's indices to samples with those fields."""
    probes: list[Table] = field(default_factory=list)
    """More samples, which show what a feed may bring."""
    as_given: tuple[list[Field], Callable[[Sequence[Tensor]], Batch]] | None = None
    """The fields of samples in memory and their `arrange`, where the job has them as images."""

    def given(self) -> tuple[list[Field], Callable[[Sequence[Tensor]], Batch]] | None:
        """How samples in memory become a batch. None if the data is on disk."""
        return (self.fields, self.arrange) if self.are_records else self.as_given


def section_on_disk(data: Any, eval_data: Any) -> dict[str, Any] | None:
    """The job's `data`, unless that is in memory."""
    is_section = isinstance(data, Mapping) and any(
        isinstance(data.get(it), str | os.PathLike | Mapping) for it in _SOURCES
    )
    on_disk = is_section or isinstance(data, str | os.PathLike)
    if eval_data is not None and on_disk != isinstance(eval_data, str | os.PathLike):
        wanted = "a path, since data is on disk" if on_disk else "arrays or a Dataset, as data is"
        raise Error("INVALID_ARGUMENT", f"eval_data: must be {wanted}")
    if not on_disk:
        return None
    is_name = isinstance(data, str) and data.isidentifier() and not os.path.exists(data)
    section = dict(data) if is_section else {"dataset" if is_name else "path": data}
    if eval_data is not None:
        section["eval_path"] = eval_data
    for key in {"path", "eval_path"} & section.keys():
        if not is_in_s3(section[key]):
            section[key] = local_path(section[key], "data").expanduser().absolute()
    return section


@dataclass(frozen=True)
class ImageForm:
    """How a sample of some shape lies in a job's image, which is height, width and channels."""

    image: tuple[int, ...]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if math.prod(self.shape) != math.prod(self.image):
            raise Error(
                "INVALID_ARGUMENT",
                f"input_shape: is {self.shape}, but the data's samples are {self.planes}",
            )

    @property
    def planes(self) -> tuple[int, ...]:
        return self.image[2], *self.image[:2]

    @property
    def is_image(self) -> bool:
        return self.shape == self.image != self.planes

    def samples_of(self, images: Tensor) -> Tensor:
        return (
            images
            if self.is_image
            else images.permute(0, 3, 1, 2).contiguous().reshape(-1, *self.shape)
        )

    def image_of(self, sample: Array) -> Array:
        return sample if self.is_image else sample.reshape(self.planes).transpose(1, 2, 0)


def of_images(
    section: dict[str, Any],
    shape: tuple[int, ...] | None,
    work: Path,
    may_be_elsewhere: bool,
    as_bytes: bool = False,
) -> Inputs:
    """`shape` is the module's, if that is known."""
    # An s3:// URL is a string, and can be read from here.
    path = section.get("path")
    if may_be_elsewhere and shape and isinstance(path, Path) and not path.exists():
        warn("the data is not here, so the module is checked on noise")
        image = (*shape[1:], shape[0]) if len(shape) == 3 else (*(1, *shape)[-2:], 1)
        drawn = {
            "images": torch.rand(16, *image, generator=torch.Generator()),
            "labels": torch.zeros(16, dtype=torch.long),
            "sizes": torch.zeros(2),
        }
    else:
        file = work / "samples.safetensors"
        run("samples", write_job(work / "data.json", {"model": _ANY_MODEL, "data": section}), file)
        drawn = load_file(file)
    image = tuple(drawn["images"].shape[1:])
    form = ImageForm(image, shape or (image[2], *image[:2]))

    def arrange(fields: Sequence[Tensor]) -> Batch:
        samples = form.samples_of(fields[1])
        return samples.to(torch.uint8) if as_bytes else samples, fields[0]

    fields = [Field("labels", torch.int64, ()), Field("images", torch.float32, image)]
    table = Table.of({it.name: drawn[it.name].numpy() for it in fields})
    train, held = drawn["sizes"].long().tolist()
    return Inputs(fields, arrange, [table], (train, held), section)


@dataclass(frozen=True)
class Reading:
    """How samples in memory are read."""

    seed: int
    collate: Callable[[list[Any]], Any] | None
    batch_size: int
    eval_batch_size: int
    work: Path
    pad_token: int


def _held_out(size: int, seed: int) -> tuple[Array, Array]:
    """A tenth, as for images."""
    order = np.random.RandomState(seed % 2**32).permutation(size)
    return np.sort(order[size // 10 :]), np.sort(order[: size // 10])


def of_samples(data: Any, eval_data: Any, reading: Reading) -> tuple[Inputs, Table]:
    """Also returns all of `data`, before any of it is held out."""
    source = Source(data, "data", reading.seed, reading.collate)
    whole = read_table(source, reading.work, reading.batch_size)
    tables, kept = [whole], whole.indices
    if eval_data is not None:
        tables.append(
            read_table(
                Source(eval_data, "eval_data", reading.seed, reading.collate),
                reading.work,
                reading.eval_batch_size,
            )
        )
    elif source.size >= 10 or reading.collate:
        kept, held = _held_out(source.size, reading.seed)
        # A collate function must see each evaluation batch as it will be.
        scored = (
            read_table(source, reading.work, reading.eval_batch_size, held if len(held) else kept)
            if reading.collate
            else whole.part(held)
        )
        tables = [whole.part(kept), scored]
    is_fed = source.is_random or reading.collate is not None
    if not source.is_repeatable():
        if reading.collate:
            raise Error(
                "INVALID_ARGUMENT",
                "collate_fn: gives other batches for the same seed; "
                "use the global generators of random, NumPy or PyTorch",
            )
        warn(
            "the data set draws from a generator of its own, so it is read once, "
            "and not anew each epoch"
        )
        is_fed = False
    probes = (
        [read_table(source, reading.work, 1, kept[:: 1 + len(kept) // 64])]
        if reading.collate
        else []
    )
    fields = fields_of([*tables, *probes], reading.pad_token)

    def arrange(tensors: Sequence[Tensor]) -> Batch:
        return (
            dict(zip((it.name for it in fields), tensors, strict=True))
            if source.has_names
            else tuple(tensors)
        )

    def draw(epoch: int, indices: Sequence[int]) -> list[Sample]:
        return source.samples(epoch, kept[list(indices)].tolist())

    counts = len(tables[0]), len(tables[-1])
    return Inputs(
        fields,
        arrange,
        tables,
        counts,
        {"feed": True} if is_fed else {},
        True,
        draw if is_fed else None,
        probes,
    ), whole


def with_floats(inputs: Inputs, names: set[str], divisor: int) -> Inputs:
    """The module then sees those fields as floats."""

    def arrange(tensors: Sequence[Tensor]) -> Batch:
        return inputs.arrange(
            [
                it.float() / divisor if field.name in names else it
                for it, field in zip(tensors, inputs.fields, strict=True)
            ]
        )

    return replace(inputs, arrange=arrange)


def as_images(
    inputs: Inputs,
    tables: Sequence[Table],
    folder: Path,
    shape: tuple[int, ...] | None,
    divides: bool,
    as_bytes: bool,
) -> Inputs:
    """Writes NumPy files that a job reads as labelled images. `divides` is for bytes."""
    folder.mkdir()
    x, y = inputs.fields
    for split, table in zip(("train", "val"), tables, strict=False):
        for prefix, own in (("x", x), ("y", y)):
            column = table.columns[own.name]
            # A job divides unsigned bytes by 255, and takes other integers as they are.
            is_byte = column.values.dtype == np.uint8 and not divides
            stored = np.lib.format.open_memmap(
                folder / f"{prefix}_{split}.npy",
                "w+",
                np.int16 if is_byte else column.values.dtype,
                (len(table), *own.shape),
            )
            done = 0
            for piece in column.pieces(table.indices):
                stored[done : (done := done + len(piece))] = piece
            stored.flush()
    images = of_images({"path": folder}, shape or x.shape, folder.parent.parent, False, as_bytes)
    form, draw = ImageForm(images.fields[1].shape, x.shape), inputs.draw
    scale = np.float32(255 if divides and x.dtype == torch.uint8 else 1)

    def draw_images(epoch: int, indices: Sequence[int]) -> list[Sample]:
        assert draw is not None
        return [
            {"labels": it[y.name].reshape(()), "images": form.image_of(it[x.name] / scale)}
            for it in draw(epoch, indices)
        ]

    def arrange(tensors: Sequence[Tensor]) -> Batch:
        pixels = np.stack([form.image_of(it / scale) for it in tensors[0].numpy()])
        return images.arrange([tensors[1], torch.from_numpy(pixels).float()])

    return replace(
        images,
        section=inputs.section,
        draw=draw_images if draw else None,
        as_given=(inputs.fields, arrange),
    )
