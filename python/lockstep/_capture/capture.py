"""Captures an objective for all the sizes that a job will meet."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lockstep._api import Error
from lockstep._capture import arithmetic as a
from lockstep._capture.export import Exported, RefusalError, export
from lockstep._capture.graph import (
    ORIGIN,
    NeedsFixedSizesError,
    Origin,
    Value,
    differentiable_inputs,
    in_order,
)
from lockstep._capture.lower_losses import MEAN, cross_entropy
from lockstep._capture.lowering import Lowered, is_state, lower
from lockstep._capture.objective import Objective
from lockstep._capture.partition import UnsplittableError, partition, partition_logits
from lockstep._capture.randomness import steadied
from lockstep._capture.registry import stores_integers
from lockstep._capture.serialise import ProgramWriter, check_size, element_type
from lockstep._capture.sizes import LENGTHS, SAMPLES, Shape, Size, substituted

# Of the exports for one batch size, where the module's code fixes its lengths.
_MOST_LENGTHS = 8


@dataclass(frozen=True)
class Field:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    length: int | None = None
    """If set, an axis of that varying length comes before `shape`."""
    padding: float = 0

    def batched(self) -> Shape:
        return SAMPLES, *([] if self.length is None else [LENGTHS[self.length]]), *self.shape

    def as_message(self) -> dict[str, Any]:
        kind = element_type(self.dtype)
        return {
            "name": self.name,
            "type": kind,
            "shape": self.shape,
            "length": self.length,
            "padding": self.padding,
        }


@dataclass(frozen=True)
class Sizes:
    batches: Mapping[bool, Sequence[int]]
    """In training and in evaluation, the usual one first."""
    lengths: Sequence[Sequence[int]]
    """For each varying length, all that a batch can have, in rising order."""
    may_pad: bool
    """Whether padding a batch to the longest of all changes nothing."""


@dataclass
class _Graph:
    training: bool
    fixed: dict[Size, int]
    outputs: dict[str, Value]


class Captured:
    def __init__(
        self,
        objective: Objective,
        fields: Sequence[Field],
        sizes: Sizes,
        trainable: set[int],
        same_in_evaluation: bool,
    ) -> None:
        """`trainable` has the ids of the parameters that may be trained."""
        self._objective, self.fields, self.sizes = objective, fields, sizes
        self.same_in_evaluation = same_in_evaluation
        self._state = objective.state()
        self._names: dict[int, str] = {}
        for name, tensor in self._state.items():
            self._names.setdefault(id(tensor), name)
        ORIGIN.set(Origin())
        self._values = {
            key: Value("state", (), tuple(self._state[name].shape), name=name)
            for key, name in self._names.items()
            if (isinstance(self._state[name], nn.Parameter) and self._state[name].numel() > 0)
            or is_state(self._state[name])
        }
        self._fixes: set[Size] = set()
        self._exports: list[Exported] = []
        self.bounds: list[tuple[Value, int, int | None]] = []
        self._graphs = self._capture_all([True] if same_in_evaluation else [True, False])
        if same_in_evaluation:
            self._graphs += [replace(it, training=False) for it in self._graphs]
        first = self._graphs[0].outputs
        self.is_classifier = list(first) == ["logits"]
        self.metrics = list(first)[1:]
        if any(list(it.outputs) != list(first) for it in self._graphs):
            raise Error(
                "INVALID_ARGUMENT", "loss: must give the same entries in training and in evaluation"
            )
        self.gives_probabilities = self.is_classifier and self._drop_softmax()
        ends = [next(iter(it.outputs.values())) for it in self._graphs if it.training]
        self.with_gradient = in_order(ends, differentiable_inputs)
        reached = {it.name for it in self.with_gradient}
        self.trained = {
            name for key, name in self._names.items() if key in trainable and name in reached
        }
        if not self.trained:
            raise Error("INVALID_ARGUMENT", "the module has no weights to train")
        self.operators = in_order(ends)
        norms = [it for it in self.operators if it.op == "batch_norm" and it.integers[0]]
        self.statistics = {statistic.name for it in norms for statistic in it.inputs[3:]}
        self.whole_batch_because = (
            "the module's code fixes the size of a batch" if SAMPLES in self._fixes else ""
        )

    def _choices(self, training: bool) -> dict[Size, Sequence[int]]:
        return {
            SAMPLES: self.sizes.batches[training],
            **dict(zip(LENGTHS, self.sizes.lengths, strict=False)),
        }

    def _capture_all(self, modes: Sequence[bool]) -> list[_Graph]:
        while True:
            fixes, graphs, causes = set(self._fixes), [], []
            self._exports.clear()
            for training in modes:
                choices = self._choices(training)
                if len(modes) == 1:
                    choices[SAMPLES] = list(
                        dict.fromkeys([*choices[SAMPLES], *self.sizes.batches[False]])
                    )
                symbols = [symbol for symbol in choices if symbol in fixes]
                for chosen in itertools.product(*(choices[symbol] for symbol in symbols)):
                    if fixes == self._fixes:
                        fixed = dict(zip(symbols, chosen, strict=True))
                        lowered = self._capture(training, fixed, choices)
                        causes += lowered.causes
                        graphs.append(_Graph(training, fixed, lowered.outputs))
            if fixes != self._fixes:
                self._settle_lengths()
            elif causes:
                raise RefusalError(causes)
            else:
                return graphs

    def _capture(
        self, training: bool, fixed: dict[Size, int], choices: Mapping[Size, Sequence[int]]
    ) -> Lowered:
        """It adds to the symbols that must be fixed, if it finds more."""
        shapes = [substituted(it.batched(), fixed) for it in self.fields]
        examples = {symbol: max(2, *values) for symbol, values in choices.items()}
        dtypes = [it.dtype for it in self.fields]
        exported = export(
            self._objective, training, list(zip(shapes, dtypes, strict=True)), examples
        )
        if failed := exported.fails_for(choices):
            # The lengths go first, since a fixed batch cannot be split.
            self._fixes |= (failed & exported.fixed) or (failed - {SAMPLES}) or failed
            return Lowered({}, [])
        self._exports.append(exported)
        ORIGIN.set(Origin())
        inputs = [
            a.cast(
                Value("input", (), shape, not dtype.is_floating_point, (i,)), stores_integers(dtype)
            )
            for i, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
        ]
        tensors = dict(self._objective.named_parameters(remove_duplicate=False)) | dict(
            self._objective.named_buffers(remove_duplicate=False)
        )
        lowered = lower(exported, inputs, self._values, tensors)
        self._check_sizes(lowered)
        self.bounds += lowered.bounds
        free = choices.keys() - self._fixes
        if lowered.needs_fixed_sizes and free:
            self._fixes |= (free - {SAMPLES}) or free
        return lowered

    @staticmethod
    def _check_sizes(lowered: Lowered) -> None:
        sizes = {
            size: it
            for it in reversed(in_order(lowered.outputs.values()))
            for size in it.integers
            if not isinstance(size, int)
        }
        for size, value in sizes.items():
            try:
                check_size(size)
            except NeedsFixedSizesError as error:
                lowered.causes.append(f"{value.origin.line}: {error}")
                lowered.needs_fixed_sizes |= size.free_symbols <= {SAMPLES, *LENGTHS}

    def _settle_lengths(self) -> None:
        lengths = self.sizes.lengths
        if self._fixes.isdisjoint(LENGTHS):
            return
        self._fixes |= set(LENGTHS[: len(lengths)])
        if self.sizes.may_pad:
            self.sizes = replace(self.sizes, lengths=[it[-1:] for it in lengths])
        elif math.prod(map(len, lengths)) > _MOST_LENGTHS:
            raise RefusalError(
                [
                    "code that fixes the length of its input, whose result padding changes; "
                    "give all samples one length"
                ]
            )

    def fits(self, lengths: Sequence[int]) -> bool:
        """For a batch that is drawn during training."""
        if not self._fixes.isdisjoint(LENGTHS):
            return all(it in known for it, known in zip(lengths, self.sizes.lengths, strict=True))
        choices = {symbol: [it] for symbol, it in zip(LENGTHS, lengths, strict=False)}
        return not any(it.fails_for(choices) for it in self._exports)

    @property
    def fixes_batch(self) -> bool:
        return SAMPLES in self._fixes

    @property
    def trained_size(self) -> int:
        return sum(self._state[name].numel() for name in self.trained)

    def shape_of(self, name: str) -> torch.Size:
        return self._state[name].shape

    def _drop_softmax(self) -> bool:
        """The loss has its own."""
        ends = [it.outputs["logits"] for it in self._graphs]
        ends = [it.inputs[0] if it.op == "reshape" else it for it in ends]
        if not all(it.op == "softmax" and it.integers == (1,) for it in ends):
            return False
        for graph, end in zip(self._graphs, ends, strict=True):
            graph.outputs = {"logits": end.inputs[0].reshape(*graph.outputs["logits"].shape)}
        return True

    def write(self) -> ProgramWriter:
        """It settles whether one shard must hold the whole batch."""
        try:
            return self._write(self.is_classifier, lambda outputs: outputs)
        except UnsplittableError as error:
            self.whole_batch_because = str(error)
            return self._write(self.is_classifier, lambda outputs: outputs)

    def write_for_check(self) -> ProgramWriter:
        """Without randomness, and for a classifier with plain cross-entropy of the first field."""

        def change(outputs: list[Value]) -> list[Value]:
            if self.is_classifier:
                labels = Value("input", (), outputs[0].shape[:1], True, (0,))
                outputs = [cross_entropy(None, outputs[0], labels, None, MEAN, -100, 0)]
            return steadied(outputs)

        return self._write(False, change)

    def _write(
        self, classifier: bool, change: Callable[[list[Value]], list[Value]]
    ) -> ProgramWriter:
        longest = [it[-1] for it in self.sizes.lengths]
        writer = ProgramWriter(
            inputs=[it.as_message() for it in self.fields],
            metrics=self.metrics,
            classifier=classifier,
            whole_batch_because=self.whole_batch_because[-400:],
            example_lengths=longest,
        )
        self._add_state(writer)
        whole = bool(self.whole_batch_because)
        largest = {
            SAMPLES: max(map(max, self.sizes.batches.values())),
            **dict(zip(LENGTHS, longest, strict=False)),
        }
        # Those for an exact batch come before one that pads it.
        for graph in sorted(
            self._graphs,
            key=lambda it: (not it.training, it.fixed.get(SAMPLES, 0), -sum(it.fixed.values())),
        ):
            outputs = change(list(graph.outputs.values()))
            shard = (
                partition_logits(outputs[0], largest, whole)
                if classifier
                else partition(outputs, graph.training, self.trained, largest, whole)
            )
            lengths = [graph.fixed.get(it, 0) for it in LENGTHS]
            writer.add_graph(
                shard,
                training=graph.training,
                batch=graph.fixed.get(SAMPLES, 0),
                lengths=lengths if any(lengths) else [],
                takes_padding=not graph.training,
            )
        return writer

    def _add_state(self, writer: ProgramWriter) -> None:
        for name, tensor in self._state.items():
            first = self._names[id(tensor)]
            sibling = self._state.get(name.removesuffix("num_batches_tracked") + "running_mean")
            is_counter = name.endswith(".num_batches_tracked") and id(sibling) in self._values
            if first != name and (is_counter or id(tensor) in self._values):
                writer.program.aliases[name] = first
            elif is_counter:
                writer.tensors[name] = tensor.detach().to("cpu", torch.int64)
            elif id(tensor) in self._values:
                role = (
                    "TRAINED"
                    if name in self.trained
                    else "STATISTIC"
                    if name in self.statistics
                    else "FROZEN"
                )
                writer.add_state(name, tensor, role)
            elif tensor.numel() > 0:
                writer.add_constant(tensor, name)

    def load_into_module(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns the module's tensors that it has written."""
        counters = {
            name.removesuffix("running_mean") + "num_batches_tracked" for name in self.statistics
        }
        names = self.trained | self.statistics | (counters & weights.keys() & self._state.keys())
        with torch.no_grad():
            return {name: self._state[name].copy_(weights[name]) for name in names}
