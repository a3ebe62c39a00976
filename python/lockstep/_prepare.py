"""From the arguments of `fit` to a job, with its program and its data in a folder."""

import json
import math
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lockstep._api import Error
from lockstep._capture.capture import Captured, Sizes
from lockstep._capture.export import RefusalError
from lockstep._capture.job_loss import JobLoss, scores_of
from lockstep._capture.objective import Objective
from lockstep._checks import Checker, check_indices, check_range
from lockstep._command import run, write_job
from lockstep._data import inputs as data_inputs
from lockstep._data.inputs import Inputs, Reading
from lockstep._data.records import Length, collated, lengths_in, longest_in, write_records
from lockstep._data.source import Array
from lockstep._data.table import Table
from lockstep._eager import Eager
from lockstep._feed import Feeder
from lockstep._optimizer import follow_schedule, optimizer_section, rates_of
from lockstep._survey import survey

PROGRAM_FILE = "program.safetensors"


@dataclass
class Request:
    """The arguments of `fit` that decide what is trained."""

    module: nn.Module
    data: Any
    eval_data: Any
    loss: Any
    metrics: Mapping[str, Callable[..., Any]]
    collate_fn: Callable[[list[Any]], Any] | None
    input_shape: tuple[int, ...] | None
    scale_bytes: bool | None
    schedule_every: str
    is_remote: bool
    job: dict[str, Any]


@dataclass
class Prepared:
    job: dict[str, Any]
    """Without its model, and without the path of data that lies in the folder."""
    captured: Captured
    feeder: Feeder | None
    has_own_data: bool
    inputs: Inputs
    collate_fn: Callable[[list[Any]], Any] | None


def _completed(job: Mapping[str, Any], work: Path) -> Any:
    """With the defaults, and the spellings, of the program itself."""
    given = {"data": "mnist", **job, "model": {"program": "none"}}
    file = write_job(work / "given.json", given)
    try:
        run("complete", file, work / "completed.json")
    except Error as error:
        raise Error(
            error.code, re.sub(rf"^{re.escape(str(file))}(:\d+)?: ", "", str(error))
        ) from None
    return json.loads((work / "completed.json").read_bytes())


def _pad_token(module: nn.Module) -> int:
    """transformers' decoders classify a text at its last token that is not this one."""
    config = getattr(module, "config", None)
    token = getattr(config, "pad_token_id", None)
    return token if isinstance(token, int) and 0 <= token < getattr(config, "vocab_size", 0) else 0


def _accuracy(most: int) -> Callable[..., Tensor]:
    def metric(output: Any, labels: Tensor, *_: Tensor) -> Tensor:
        scores, labels = scores_of(output), labels.long()[:, None]
        own = scores.gather(1, labels)
        is_ahead = (scores > own) | ((scores == own) & (torch.arange(scores.shape[1]) < labels))
        return is_ahead.sum(1) < most

    return metric


def _batch(inputs: Inputs, places: Sequence[int] | Array) -> list[Array]:
    samples = inputs.tables[0].part(np.asarray(places) % len(inputs.tables[0])).samples()
    return collated(inputs.fields, samples, longest_in(inputs.fields, samples))


class _Preparation:
    def __init__(self, request: Request, work: Path, draft: Path) -> None:
        self._request, self._work, self._draft = request, work, draft
        self._job = dict(request.job)
        self._optimizer = (
            self._job.pop("optimizer")
            if isinstance(self._job.get("optimizer"), Optimizer)
            else None
        )
        self._scheduler = (
            self._job.pop("schedule") if hasattr(self._job.get("schedule"), "step") else None
        )
        if request.schedule_every == "step" and self._job.get("schedule") is not None:
            raise Error("INVALID_ARGUMENT", "schedule_every: is only for a scheduler of PyTorch's")
        self._loss = request.loss if callable(request.loss) else None
        if request.loss is not None and self._loss is None:
            self._job["loss"] = request.loss
        self._spec = _completed(self._job, work)

    def _objective(self, inputs: Inputs, as_classifier: bool = False) -> Objective:
        loss, metrics = self._loss, dict(self._request.metrics)
        first = inputs.arrange([torch.tensor(it) for it in _batch(inputs, [0])])
        if isinstance(first, dict):
            if "loss" in self._job:
                raise Error(
                    "INVALID_ARGUMENT",
                    "loss: must be a function of the output and the batch, "
                    "since the samples are dicts",
                )
        elif loss is None and not as_classifier:
            if len(first) < 2:
                raise Error("INVALID_ARGUMENT", "loss: is needed, since the samples have no labels")
            loss = JobLoss(self._spec["loss"], self._request.module)
            if first[1].dim() == 1:
                metrics = {"top1": _accuracy(1), "top5": _accuracy(5), **metrics}
        return Objective(self._request.module, loss, metrics, inputs.arrange)

    def _runs(self, inputs: Inputs) -> bool:
        """Whether the module takes the fields as they are."""
        alone = Objective(self._request.module, lambda *_: torch.zeros(()), {}, inputs.arrange)
        return Eager(alone, set()).runs_on(_batch(inputs, [0, 1]))

    def _read(self) -> tuple[Inputs, bool]:
        """Also says whether the job is to supply the loss."""
        request, spec = self._request, self._spec
        is_plain = self._loss is None and not request.metrics
        if section := data_inputs.section_on_disk(request.data, request.eval_data):
            if request.scale_bytes is False or request.collate_fn:
                name = "collate_fn: is" if request.collate_fn else "scale_bytes: can be False"
                raise Error("INVALID_ARGUMENT", f"{name} only for arrays or a Dataset")
            return data_inputs.of_images(
                section, request.input_shape, self._work, request.is_remote
            ), is_plain
        reading = Reading(
            int(spec["seed"]),
            request.collate_fn,
            spec["batch_size"],
            spec["eval"]["batch_size"],
            self._work,
            _pad_token(request.module),
        )
        inputs, whole = data_inputs.of_samples(request.data, request.eval_data, reading)
        is_tuple = not isinstance(inputs.arrange([torch.zeros(1)] * len(inputs.fields)), dict)
        if request.input_shape and not is_tuple:
            raise Error("INVALID_ARGUMENT", "input_shape: is not for samples that are dicts")
        shaped = self._reshaped(inputs, request.input_shape) if request.input_shape else inputs
        x, *others = inputs.fields
        as_bytes = {
            it.name
            for it in (inputs.fields[:1] if is_tuple else inputs.fields)
            if it.dtype == torch.uint8
        }
        runs = (not as_bytes and (x.dtype.is_floating_point or not is_tuple)) or self._runs(shaped)
        if as_bytes and runs and request.scale_bytes is None:
            raise Error(
                "INVALID_ARGUMENT",
                "scale_bytes: is needed, "
                "since the samples are unsigned bytes and the module runs on "
                "those; give False if it scales them itself, or True to have them divided by 255",
            )
        divides = bool(as_bytes) and request.scale_bytes is not False
        has_labels = (
            len(others) == 1 and others[0].length is None and math.prod(others[0].shape) == 1
        )
        is_image = (
            x.length is None
            and 1 <= len(x.shape) <= 3
            and (x.dtype.is_floating_point or bool(as_bytes) or not runs)
        )
        if self._loss is None and is_tuple and has_labels and others[0].dtype.is_floating_point:
            labels = whole.columns[others[0].name].values
            if (labels != np.floor(labels)).any():
                raise Error(
                    "INVALID_ARGUMENT",
                    "loss: is cross-entropy by default, but the targets are not class indices; "
                    "for regression, give loss=nn.MSELoss()",
                )
        if is_plain and is_tuple and has_labels and is_image and not request.collate_fn:
            # The job holds some of each class out, unless it is fed.
            tables: list[Table] = (
                inputs.tables if request.eval_data is not None or inputs.draw else [whole]
            )
            if inputs.draw and len(tables) == 1:
                tables = tables * 2
            return data_inputs.as_images(
                inputs,
                tables,
                self._draft / "data",
                request.input_shape,
                divides,
                bool(as_bytes) and runs and not divides,
            ), True
        if divides or not runs:
            shaped = data_inputs.with_floats(shaped, as_bytes or {x.name}, 255 if divides else 1)
        return shaped, False

    @staticmethod
    def _reshaped(inputs: Inputs, shape: tuple[int, ...]) -> Inputs:
        def arrange(tensors: Sequence[Tensor]) -> Any:
            return inputs.arrange([tensors[0].reshape(tensors[0].shape[0], *shape), *tensors[1:]])

        return replace(inputs, arrange=arrange)

    def _trainable(self, objective: Objective) -> set[int]:
        groups = (
            self._optimizer.param_groups
            if self._optimizer
            else [{"params": objective.parameters()}]
        )
        given = [it for group in groups for it in group["params"]]
        if self._optimizer and set(map(id, given)).isdisjoint(map(id, objective.parameters())):
            raise Error(
                "INVALID_ARGUMENT",
                "optimizer: has none of the module's parameters; was it made for another module?",
            )
        return {id(it) for it in given if it.requires_grad}

    def _sizes(self, inputs: Inputs, eager: Eager) -> tuple[Sizes, list[Length]]:
        wanted = self._spec["batch_size"], self._spec["eval"]["batch_size"]
        batches = {
            training: list(dict.fromkeys(filter(None, (min(size, count or size), count % size))))
            for training, size, count in zip((True, False), wanted, inputs.counts, strict=True)
        }
        each = lengths_in(inputs.fields, [*inputs.tables, *inputs.probes])
        longest = [max(1, int(it.max())) for it in each]
        may_pad = (
            bool(each)
            and not self._request.collate_fn
            and self._padding_changes_nothing(inputs, eager, longest)
        )
        # At most 32 lengths each then need a plan.
        lengths = [
            Length(max(8, 1 << (it // 32).bit_length()) if may_pad else 1, it) for it in longest
        ]
        possible = [
            sorted({rule.padded(int(it)) for it in np.unique(own)})
            for rule, own in zip(lengths, each, strict=True)
        ]
        return Sizes(batches, possible, may_pad), lengths

    @staticmethod
    def _padding_changes_nothing(inputs: Inputs, eager: Eager, longest: list[int]) -> bool:
        table, fields = inputs.tables[0], inputs.fields
        for group, own in enumerate(lengths_in(fields, [table])):
            # The shortest would often have nothing to learn from.
            order = np.argsort(own, kind="stable")
            shorter = order[own[order] < longest[group]]
            if len(shorter) == 0:
                return False
            samples = table.part(shorter[[len(shorter) // 4, len(shorter) // 2]]).samples()
            lengths = longest_in(fields, samples)
            longer = [min(it + 8, longest[i]) if i == group else it for i, it in enumerate(lengths)]
            if not eager.agree(
                collated(fields, samples, lengths), collated(fields, samples, longer)
            ):
                return False
        return True

    def _add_optimizer(self, objective: Objective, inputs: Inputs, program: Any) -> None:
        if self._scheduler is not None and self._optimizer is None:
            raise Error(
                "INVALID_ARGUMENT", "schedule: a scheduler needs its optimizer to be given too"
            )
        if self._optimizer is None:
            return
        rates, spec = rates_of(self._optimizer), self._spec
        if self._scheduler is not None:
            program.rate_for_each_step = self._request.schedule_every == "step"
            drops = inputs.section.get("drop_last", False)
            steps = (inputs.counts[0] + (0 if drops else spec["batch_size"] - 1)) // spec[
                "batch_size"
            ]
            steps = min(steps or math.inf, spec.get("steps_per_epoch", math.inf))
            if program.rate_for_each_step and steps == math.inf:
                raise Error(
                    "INVALID_ARGUMENT",
                    "steps_per_epoch: is needed for this schedule, since the data is not here",
                )
            count = (
                min(spec["epochs"] * steps, spec.get("max_steps", math.inf))
                if program.rate_for_each_step
                else spec["epochs"]
            )
            rates, factors = follow_schedule(self._scheduler, self._optimizer, count)
            program.rate_factors.extend(factors)
            self._job["schedule"] = "captured"
        self._job["optimizer"] = optimizer_section(self._optimizer, rates, objective.state())

    def _add_defaults(self, captured: Captured) -> None:
        job, spec = self._job, self._spec
        if captured.whole_batch_because:
            job["shard_size"] = max(spec["batch_size"], spec["eval"]["batch_size"])
        if "early_stopping" not in spec or captured.is_classifier:
            return
        given = job["early_stopping"]
        if (
            not (isinstance(given, Mapping) and "monitor" in given)
            and "top1" not in captured.metrics
        ):
            job["early_stopping"] = {
                **spec["early_stopping"],
                "monitor": spec["checkpoint"].get("best_by", "loss"),
            }
        elif "best_by" not in spec["checkpoint"]:
            job["checkpoint"] = {**spec["checkpoint"], "best_by": spec["early_stopping"]["monitor"]}

    def run(self) -> Prepared:
        inputs, as_classifier = self._read()
        objective = self._objective(inputs, as_classifier)
        if not as_classifier:
            self._job.pop("loss", None)
        trainable = self._trainable(objective)
        eager = Eager(objective, trainable)
        causes, same_in_evaluation = survey(eager, _batch(inputs, [0, 1]))
        sizes, lengths = self._sizes(inputs, eager)
        try:
            captured = Captured(objective, inputs.fields, sizes, trainable, same_in_evaluation)
        except RefusalError as error:
            raise RefusalError([*causes, *error.causes]) from error.__cause__
        if causes:
            raise RefusalError(causes)
        eager.gives_probabilities = captured.gives_probabilities
        if sizes.may_pad and all(len(it) == 1 for it in captured.sizes.lengths):
            lengths = [Length(it.longest, it.longest) for it in lengths]
        check_indices(captured, inputs)
        if isinstance(loss := objective.criterion, JobLoss) and loss.one_hot_classes:
            labels = inputs.fields[1 if inputs.are_records else 0]
            check_range(inputs, labels.name, loss.one_hot_classes, None)
        writer = captured.write()
        self._add_optimizer(objective, inputs, writer.program)
        self._add_defaults(captured)
        # Its large files are gone before anything waits for them to reach the disk.
        with tempfile.TemporaryDirectory(dir=self._work) as folder:
            Checker(captured, eager, inputs, lengths, Path(folder)).check()
        writer.save(self._draft / PROGRAM_FILE)
        if inputs.are_records:
            write_records(
                self._draft / "data",
                inputs.fields,
                lengths,
                inputs.tables[0],
                next(iter(inputs.tables[1:]), None),
            )
        feeder = Feeder(inputs, captured, lengths) if inputs.draw else None
        return Prepared(
            {**self._job, "data": inputs.section},
            captured,
            feeder,
            (self._draft / "data").exists(),
            inputs,
            self._request.collate_fn,
        )


def prepare(request: Request, work: Path, draft: Path) -> Prepared:
    """What the job needs goes into `draft`, and the rest into `work`."""
    return _Preparation(request, work, draft).run()
