"""Trains a PyTorch module."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lockstep._api import Error
from lockstep._client import PathLike, as_json
from lockstep._command import run
from lockstep._inputs import kept_in_run
from lockstep._job import Evaluation

if TYPE_CHECKING:
    from torch import nn

    from lockstep._module import Exported

# It takes any data, and so can ask what shape that has.
_ANY_MODEL = {"layers": ["adaptive_avg_pool2d", "flatten", {"linear": 1_000_000}]}


@dataclass(frozen=True)
class Fit:
    eval: Evaluation
    summary: dict[str, Any]
    """As in a run's summary.json."""


def _write_job(file: Path, job: Mapping[str, Any]) -> Path:
    file.write_text(as_json(dict(job)), "utf-8")
    return file


def _describe_data(data: Any, eval_data: Any, folder: Path) -> tuple[Any, tuple[int, ...] | None]:
    """The job's `data` if that is on disk. Arrays go into `folder`, and give a sample's shape."""
    from lockstep._arrays import write_split

    in_memory = not isinstance(data, str | os.PathLike | Mapping)
    if eval_data is not None and in_memory == isinstance(eval_data, str | os.PathLike):
        wanted = "arrays or a Dataset, as data is" if in_memory else "a path, since data is on disk"
        raise Error("INVALID_ARGUMENT", f"eval_data: must be {wanted}")
    if in_memory:
        if eval_data is not None:
            write_split(eval_data, folder, "val")
        return None, write_split(data, folder, "train")
    if isinstance(data, Mapping):
        section = dict(data)
    else:
        is_name = isinstance(data, str) and data.isidentifier() and not os.path.exists(data)
        section = {"dataset" if is_name else "path": data}
    if eval_data is not None:
        section["eval_path"] = eval_data
    for key in {"path", "eval_path"} & section.keys():
        section[key] = Path(section[key]).expanduser().absolute()
    return section, None


def _check(exported: Exported, model: Path, folder: Path) -> None:
    import torch
    from safetensors.torch import load_file

    from lockstep._arrays import write_split

    write_split((exported.samples, torch.zeros(len(exported.samples))), folder, "train")
    job = {"model": {"onnx": model}, "data": {"path": folder, "holdout": 0}, "device": "cpu"}
    file = _write_job(folder / "check.json", job)
    exported.check_tensors(run("inspect", file)["tensors"])
    run("evaluate", file, "--logits", folder / "logits.safetensors")
    exported.check_logits(load_file(folder / "logits.safetensors")["logits"])


def _train_on_cluster(job: Path, out: Path, flags: list[str], upload: bool, progress: bool) -> Any:
    job_id = run("submit", job, *flags, *["--upload-data"] * upload)["job"]
    try:
        run("watch", job_id, *flags, progress=progress)
    except KeyboardInterrupt:
        run("cancel", job_id, *flags)
        raise
    return run("fetch", job_id, "--out", out, *flags)


def fit(
    module: nn.Module,
    data: Any,
    *,
    eval_data: Any = None,
    input_shape: tuple[int, ...] | None = None,
    coordinator: str | None = None,
    credentials: PathLike | None = None,
    out: PathLike | None = None,
    progress: bool = True,
    **job: Any,
) -> Fit:
    """Trains a classifier, and loads its weights and BatchNorm statistics back into it.

    `data` is a path, a data set's name, a job's `data` section, (samples, labels) or a Dataset.
    `input_shape` is a sample's, as the module takes it, where that is not the data's own.
    It trains on this machine unless there is a `coordinator`. `out` keeps the run's folder.
    Other arguments are the keys of a job file, such as `epochs` and `optimizer`.
    """
    from lockstep._module import Exported

    if "model" in job:
        raise Error("INVALID_ARGUMENT", "model: is the module; freeze with requires_grad_(False)")
    if out:
        Path(out).mkdir(parents=True, exist_ok=True)
    # On the run's file system, so that the inputs need not be copied there.
    with tempfile.TemporaryDirectory(prefix=".lockstep-", dir=out or None) as temporary:
        work = Path(temporary).absolute()
        folder = Path(out or work / "run").absolute()
        draft = work / "inputs"
        draft.mkdir()
        section, own_shape = _describe_data(data, eval_data, draft / "data")
        shape = input_shape or own_shape
        if shape is None:
            asking = _write_job(work / "data.json", {"model": _ANY_MODEL, "data": section})
            shape = run("inspect", asking)["input"]
        exported = Exported(module, tuple(shape))
        exported.save(draft / "model.onnx")
        _check(exported, draft / "model.onnx", work / "check")

        in_memory = own_shape is not None
        with kept_in_run(draft, folder) if out else nullcontext(draft) as inputs:
            job = {
                "name": type(module).__name__,
                **job,
                "model": {"onnx": inputs / "model.onnx"},
                "data": {"path": inputs / "data"} if in_memory else section,
            }
            file = _write_job(work / "job.json", job)
            if coordinator is None:
                summary = run("train", file, "--out", folder, progress=progress)
            else:
                flags = [f"--coordinator={coordinator}"]
                flags += [f"--credentials={os.fspath(credentials)}"] if credentials else []
                summary = _train_on_cluster(file, folder, flags, in_memory, progress)
        exported.load_into(module, folder / "model.safetensors")
    scores = summary["eval"]
    return Fit(
        Evaluation(scores["samples"], scores["loss"], scores["top1"], scores["top5"]), summary
    )
