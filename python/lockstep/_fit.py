"""Trains a PyTorch module."""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lockstep._api import Error
from lockstep._client import PathLike
from lockstep._command import run, write_job
from lockstep._inputs import kept_in_run
from lockstep._job import Evaluation

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Fit:
    eval: Evaluation
    """Of the weights that the module now has."""
    summary: dict[str, Any]
    """As in a run's summary.json."""
    out: Path
    """The run's folder."""


@contextmanager
def _run_folder(out: PathLike | None, name: str) -> Iterator[Path]:
    """`out`, or a new folder under ./runs, which goes again if nothing is put in it."""
    if out:
        Path(out).mkdir(parents=True, exist_ok=True)
        yield Path(out).absolute()
        return
    stem = re.sub(r"\W", "-", name[:60], flags=re.ASCII) + time.strftime("-%Y%m%d-%H%M%S")
    for copy in itertools.count(1):
        folder = Path("runs", stem if copy == 1 else f"{stem}-{copy}").absolute()
        with suppress(FileExistsError):
            folder.parent.mkdir(exist_ok=True)
            folder.mkdir()
            break
        if not folder.parent.is_dir():
            raise Error("INVALID_ARGUMENT", f"out: is needed, since {folder.parent} is a file")
    try:
        yield folder
    except BaseException:
        if (folder / "checkpoints").is_dir():
            print(
                f"lockstep: the run's checkpoints are kept, in out={str(folder)!r}", file=sys.stderr
            )
        with suppress(OSError):
            (folder / "fit-inputs").rmdir()
        with suppress(OSError):
            folder.rmdir()
        raise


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


def _settle_bytes(
    module: nn.Module, shape: tuple[int, ...], folder: Path, scale_bytes: bool | None
) -> bool:
    """Makes the arrays what the module is to see. Returns whether it sees them as bytes."""
    from lockstep._arrays import files_of_bytes, widen
    from lockstep._module import runs_on_bytes

    files = files_of_bytes(folder)
    if not files or scale_bytes:
        return False
    takes_bytes = runs_on_bytes(module, shape)
    if scale_bytes is None and takes_bytes:
        raise Error(
            "INVALID_ARGUMENT",
            "scale_bytes: is needed, since the samples are unsigned bytes and the module runs on "
            "those; give False if it scales them itself, or True to have them divided by 255",
        )
    for file in files if scale_bytes is not None else ():
        widen(file)
    return takes_bytes


def _samples(
    data: Any, shape: tuple[int, ...] | None, work: Path, may_be_elsewhere: bool
) -> tuple[Tensor, Tensor]:
    import torch

    from lockstep._checks import draw_samples

    if may_be_elsewhere and shape and "path" in data and not data["path"].exists():
        print(
            "lockstep: warning: the data is not here, so the module is checked on noise",
            file=sys.stderr,
        )
        return torch.rand(16, *shape, generator=torch.Generator()), torch.arange(16)
    return draw_samples(data, shape, work)


def _train_on_cluster(job: Path, out: Path, flags: list[str], upload: bool, progress: bool) -> Any:
    job_id = run("submit", job, *flags, *["--upload-data"] * upload)["job"]
    try:
        run("watch", job_id, "--attached", *flags, progress=progress)
    except (KeyboardInterrupt, Error) as cause:
        # Without weights a fetch fails, but brings the checkpoints.
        with suppress(Error):
            if isinstance(cause, KeyboardInterrupt):
                run("cancel", job_id, *flags)
        with suppress(Error):
            run("fetch", job_id, "--out", out, *flags)
        raise
    return run("fetch", job_id, "--out", out, *flags)


def _result(summary: dict[str, Any], folder: Path) -> tuple[Path, Evaluation]:
    """The weights that the module is to have, and their evaluation."""
    from safetensors import safe_open

    weights, scores = folder / "model.safetensors", summary["eval"]
    if summary["stopped_early"] and (folder / "best.safetensors").exists():
        weights = folder / "best.safetensors"
        with safe_open(
            folder / f"checkpoints/step-{summary['best_checkpoint']:08}.safetensors", "pt"
        ) as file:
            scores = json.loads(file.metadata()["lockstep.manifest"])["progress"]["eval"]
    figures = (scores.get(name, 0.0) for name in ("loss", "top1", "top5"))
    return weights, Evaluation(int(scores["samples"]), *figures)


def fit(
    module: nn.Module,
    data: Any,
    *,
    eval_data: Any = None,
    input_shape: tuple[int, ...] | None = None,
    scale_bytes: bool | None = None,
    coordinator: str | None = None,
    credentials: PathLike | None = None,
    out: PathLike | None = None,
    progress: bool = True,
    **job: Any,
) -> Fit:
    """Trains a classifier, and loads its weights and BatchNorm statistics back into it.

    `data` is a path, a data set's name, a job's `data` section, (samples, labels) or a Dataset.
    `input_shape` is a sample's, as the module takes it, where that is not the data's own.
    `scale_bytes` says whether arrays of unsigned bytes are divided by 255.
    It trains on this machine unless there is a `coordinator`. `out` is the run's folder.
    Other arguments are the keys of a job file, such as `epochs` and `optimizer`.
    """
    from lockstep._checks import Checker
    from lockstep._module import Exported, save

    if "model" in job:
        raise Error("INVALID_ARGUMENT", "model: is the module; freeze with requires_grad_(False)")
    job = {"name": type(module).__name__, **job}
    with (
        _run_folder(out, str(job["name"])) as folder,
        # On the run's file system, so that the inputs need not be copied there.
        tempfile.TemporaryDirectory(prefix=".lockstep-", dir=folder) as temporary,
    ):
        work = Path(temporary)
        draft = work / "inputs"
        draft.mkdir()
        section, own_shape = _describe_data(data, eval_data, draft / "data")
        shape = tuple(input_shape) if input_shape else own_shape
        in_memory, as_bytes = own_shape is not None, False
        if shape and in_memory:
            as_bytes = _settle_bytes(module, shape, draft / "data", scale_bytes)
        elif scale_bytes is False:
            raise Error(
                "INVALID_ARGUMENT", "scale_bytes: can be False only for arrays or a Dataset"
            )
        here = {"path": draft / "data"} if in_memory else section
        samples, labels = _samples(here, shape, work, may_be_elsewhere=coordinator is not None)
        exported = Exported(module, tuple(samples.shape[1:]))
        save(exported.to_onnx(), draft / "model.onnx")
        checker = Checker(exported, samples, labels, as_bytes, work)
        checker.before_training(draft / "model.onnx")

        with kept_in_run(draft, folder) as inputs:
            job["model"] = {"onnx": inputs / "model.onnx"}
            job["data"] = {"path": inputs / "data"} if in_memory else section
            file = write_job(work / "job.json", job)
            if coordinator is None:
                summary = run("train", file, "--out", folder, "--attached", progress=progress)
            else:
                flags = [f"--coordinator={coordinator}"]
                flags += [f"--credentials={os.fspath(credentials)}"] if credentials else []
                summary = _train_on_cluster(file, folder, flags, in_memory, progress)
            weights, scores = _result(summary, folder)
            checker.after_training(inputs / "model.onnx", weights)
        exported.load_into(module, weights)
    return Fit(scores, summary, folder)
