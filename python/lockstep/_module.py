"""The user's module after training: it takes a run's weights, and predicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from lockstep._api import Error
from lockstep._capture.capture import Field
from lockstep._capture.objective import Batch, Objective
from lockstep._data.records import collated, longest_in
from lockstep._data.source import Sample, Source, own_generators
from lockstep._prepare import Prepared
from lockstep._start_weights import mark_loaded


def _load_by_name(module: nn.Module, weights: Mapping[str, Tensor], file: Path) -> None:
    """Changes nothing unless all of it fits."""
    state = module.state_dict(keep_vars=True)
    found = {id(state[name]) for name in weights.keys() & state.keys()}
    faults = [
        f"it has {name}, which the run lacks"
        for name, it in module.named_parameters()
        if id(it) not in found and it.numel() > 0
    ]
    for name, it in weights.items():
        if name not in state and not name.startswith("criterion."):
            faults.append(f"it lacks {name}")
        elif name in state and state[name].shape != it.shape:
            faults.append(f"its {name} is {tuple(state[name].shape)}, not {tuple(it.shape)}")
    if faults:
        raise Error("INVALID_ARGUMENT", f"module: is not that of {file}: {faults[0]}")
    with torch.no_grad():
        for name in weights.keys() & state.keys():
            state[name].copy_(weights[name])


def _rows_of(output: Any, samples: int) -> Any:
    """The parts of an output that have a row for each sample, or None."""
    if isinstance(output, Tensor):
        return output if output.shape[:1] == (samples,) else None
    if isinstance(output, Mapping):
        parts = {name: _rows_of(it, samples) for name, it in output.items()}
        return {name: it for name, it in parts.items() if it is not None} or None
    if isinstance(output, tuple | list):
        return tuple(it for part in output if (it := _rows_of(part, samples)) is not None) or None
    return None


def _joined(batches: Sequence[Any]) -> Any:
    if isinstance(batches[0], dict):
        return {name: _joined([it[name] for it in batches]) for name in batches[0]}
    if isinstance(batches[0], tuple):
        return tuple(map(_joined, zip(*batches, strict=True)))
    # Batches of varying lengths are padded as their inputs were.
    shape = [max(sizes) for sizes in zip(*(it.shape[1:] for it in batches), strict=True)]
    joined, done = batches[0].new_zeros(sum(map(len, batches)), *shape), 0
    for it in batches:
        joined[(slice(done, done := done + len(it)), *map(slice, it.shape[1:]))] = it
    return joined


class TrainedModule:
    def __init__(
        self, module: nn.Module, prepared: Prepared | None = None, inputs: Path | None = None
    ) -> None:
        """`inputs` is the folder of the job's program. It and `prepared` are None if another
        process called `fit`."""
        self._module, self._inputs = module, inputs
        self._captured = prepared.captured if prepared else None
        self._given = prepared.inputs.given() if prepared else None
        self._collate = prepared.collate_fn if prepared else None
        self.is_loaded = False

    def load(self, file: Path) -> None:
        try:
            self._load(file)
        except KeyboardInterrupt:
            # Half of the weights would be neither the job's start nor its result.
            self._load(file)
            raise

    def _load(self, file: Path) -> None:
        if self._captured and self._inputs:
            mark_loaded(self._captured.load_into_module(load_file(file)), self._inputs)
        else:
            _load_by_name(self._module, load_file(file), file)
        self.is_loaded = True

    def predict(self, data: Any, batch_size: int) -> Any:
        if batch_size < 1:
            raise Error("INVALID_ARGUMENT", "batch_size: must be at least 1")
        if hasattr(data, "__array__"):
            data = (data if isinstance(data, Tensor) else np.asarray(data),)
        elif isinstance(data, list) and data and not isinstance(data[0], tuple | Mapping):
            data = (data,)
        source = Source(data, "data", 0, self._collate)
        objective, outputs = Objective(self._module, None, {}, tuple), []
        with objective.borrowed(training=False), torch.no_grad(), own_generators():
            for first in range(0, source.size, batch_size):
                samples = source.samples(0, range(first, min(first + batch_size, source.size)))
                batch = self._batch(samples, source.has_names)
                if isinstance(batch, dict):
                    output = self._module(**objective.accepted(batch))
                else:
                    output = self._module(batch[0])
                outputs.append(_rows_of(output, len(samples)))
                if outputs[-1] is None:
                    cause = "predict: the module gives no tensor with a row for each sample"
                    raise Error("INVALID_ARGUMENT", cause)
        return _joined(outputs)

    def _batch(self, samples: Sequence[Sample], has_names: bool) -> Batch:
        fields, arrange = self._given or self._as_they_are(samples[0], has_names)
        given = [it for it in fields if it.name in samples[0]]
        if not given:
            wanted = "arrays or tuples" if fields[0].name == "0" else f"dicts with {fields[0].name}"
            raise Error("INVALID_ARGUMENT", f"data: must be {wanted}, as in training")
        for it in given:
            if not it.dtype.is_floating_point and samples[0][it.name].dtype.kind == "f":
                cause = f"data: has floats, but the training samples were {it.dtype}"
                raise Error("INVALID_ARGUMENT", cause)
        # Each field is padded on its own, since those that shared its length may be missing.
        tensors = {}
        for it in given:
            alone = [it if it.length is None else replace(it, length=0)]
            tensors[it.name] = torch.from_numpy(
                collated(alone, samples, longest_in(alone, samples))[0]
            )
        batch = arrange([tensors.get(it.name, torch.zeros(len(samples))) for it in fields])
        return {name: batch[name] for name in tensors} if isinstance(batch, dict) else batch

    @staticmethod
    def _as_they_are(
        sample: Sample, has_names: bool
    ) -> tuple[list[Field], Callable[[Sequence[Tensor]], Batch]]:
        """For a run whose own samples this process has not seen."""
        if any(it.dtype == np.uint8 for it in sample.values()):
            cause = "data: is unsigned bytes; give the floats that the module takes, or files"
            raise Error("INVALID_ARGUMENT", cause)
        fields = [
            Field(name, torch.tensor(it).dtype, it.shape[1:], 0 if it.ndim else None)
            for name, it in sample.items()
        ]
        return fields, lambda it: dict(zip(sample, it, strict=True)) if has_names else tuple(it)
