"""Trains a PyTorch module."""

from __future__ import annotations

import csv
import functools
import hashlib
import itertools
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lockstep._api import Connection, Error
from lockstep._client import PathLike
from lockstep._command import run, write_job
from lockstep._inputs import kept_in_run
from lockstep._job import Evaluation

if TYPE_CHECKING:
    from torch import nn

    from lockstep._feed import Feeder
    from lockstep._prepare import Prepared


@dataclass(frozen=True)
class Fit:
    eval: Evaluation
    """Of the weights that the module now has."""
    summary: dict[str, Any]
    """As in a run's summary.json."""
    out: Path
    """The run's folder."""
    _read_history: Callable[[], list[dict[str, float]]] = field(repr=False, compare=False)

    @functools.cached_property
    def history(self) -> list[dict[str, float]]:
        """For each evaluation, the columns of `lockstep curves` that have a value."""
        return self._read_history()

    @property
    def classes(self) -> list[str]:
        """Empty if they are only numbers."""
        file = self.out / "inputs.json"
        return list(json.loads(file.read_bytes()).get("classes", [])) if file.exists() else []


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


def _local_feed(file: Path) -> tuple[Connection, str] | None:
    if not file.exists():
        return None
    address, authorization, job = file.read_text("utf-8").split("\n")
    return Connection(address, "", authorization.removeprefix("Bearer "), private=True), job


def _train_here(
    job: Path, out: Path, flags: list[str], feeder: Feeder | None, progress: bool
) -> Any:
    arguments: list[str | Path] = ["train", job, "--out", out, "--attached", *flags]
    if feeder is None:
        return run(*arguments, progress=progress)
    with feeder.serving(functools.partial(_local_feed, job.with_name("feed"))):
        return run(*arguments, "--feed-file", job.with_name("feed"), progress=progress)


def _train_on_cluster(
    job: Path, out: Path, cluster: Callable[[], Connection], prepared: Prepared, progress: bool
) -> Any:
    link = cluster()
    command = functools.partial(run, variables=link.variables())
    # A job that is fed pauses without this process, and the same call finds it again.
    receipt = out / "fit-inputs" / "job"
    key = f"{link.address} {hashlib.sha256(job.read_bytes()).hexdigest()} "
    job_id = receipt.read_text("utf-8").removeprefix(key) if receipt.exists() else ""
    state = command("status", job_id)["state"] if job_id.isdigit() else ""
    if state == "PAUSED":
        command("resume", job_id)
    elif state not in ("QUEUED", "RUNNING"):
        job_id = command("submit", job, *["--upload-data"] * prepared.has_own_data)["job"]
    link.channel.close()
    if prepared.feeder:
        receipt.write_text(key + job_id, "utf-8")
    try:
        with (
            prepared.feeder.serving(lambda: (cluster(), job_id))
            if prepared.feeder
            else nullcontext()
        ):
            command("watch", job_id, *["--attached"] * (not prepared.feeder), progress=progress)
    except (KeyboardInterrupt, Error) as cause:
        # Without weights a fetch fails, but brings the checkpoints.
        with suppress(Error):
            if isinstance(cause, KeyboardInterrupt):
                command("pause" if prepared.feeder else "cancel", job_id)
        with suppress(Error):
            command("fetch", job_id, "--out", out)
        raise
    return command("fetch", job_id, "--out", out)


def _result(summary: dict[str, Any], folder: Path) -> tuple[Path, Evaluation]:
    """The weights that the module is to have, and their evaluation."""
    from safetensors import safe_open

    if not (summary["stopped_early"] and (folder / "best.safetensors").exists()):
        metrics = dict(summary["eval"])
        return folder / "model.safetensors", Evaluation(
            metrics.pop("samples"), metrics.pop("loss"), metrics
        )
    with safe_open(
        folder / f"checkpoints/step-{summary['best_checkpoint']:08}.safetensors", "pt"
    ) as file:
        scores = json.loads(file.metadata()["lockstep.manifest"])["progress"]["eval"]
    metrics = {name: float(value) for name, value in scores.get("metrics", {}).items()}
    return folder / "best.safetensors", Evaluation(
        int(scores["samples"]), scores.get("loss", 0.0), metrics
    )


def _history(job_id: str, variables: Mapping[str, str] | None) -> list[dict[str, float]]:
    text = run(
        "curves", job_id, *["--local"] * (variables is None), variables=variables, as_text=True
    )
    rows = (row for row in csv.DictReader(text.splitlines()) if row["eval_loss"])
    labels = ("job", "project", "name")
    return [
        {
            key: (int if key == "step" else float)(it)
            for key, it in row.items()
            if it and key not in labels
        }
        for row in rows
    ]


def fit(
    module: nn.Module,
    data: Any,
    eval_data: Any = None,
    loss: Any = None,
    metrics: Mapping[str, Callable[..., Any]] | None = None,
    *,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    schedule_every: str = "epoch",
    input_shape: tuple[int, ...] | None = None,
    scale_bytes: bool | None = None,
    threads: int | None = None,
    coordinator: str | None = None,
    credentials: PathLike | None = None,
    out: PathLike | None = None,
    progress: bool = True,
    **job: Any,
) -> Fit:
    """Trains a module, and loads its weights and BatchNorm statistics back into it.

    `data` is a path, a data set's name or a job's `data` section; or arrays, a list or a Dataset.
    For tuples a batch's loss is `loss(module(x), y, ...)`, by default cross-entropy. For dicts
    it is `loss(module(**batch), batch)`, by default the output's own. Each of `metrics` takes the
    same arguments. `optimizer` and `schedule` are a job's sections, or PyTorch's objects.
    It trains on this machine unless there is a `coordinator`. `out` is the run's folder.
    Other arguments are the keys of a job file, such as `epochs`, `batch_size` and `workers`.
    """
    from safetensors.torch import load_file

    from lockstep._prepare import PROGRAM_FILE, Request, prepare

    if "model" in job:
        raise Error("INVALID_ARGUMENT", "model: is the module; freeze with requires_grad_(False)")
    if schedule_every not in ("epoch", "step"):
        raise Error("INVALID_ARGUMENT", 'schedule_every: must be "epoch" or "step"')
    job = {"name": type(module).__name__, **job}
    flags = [] if threads is None else [f"--threads={threads}"]
    if coordinator is None and isinstance(job.get("workers"), int):
        flags.append(f"--workers={job.pop('workers')}")
    shape = tuple(input_shape) if input_shape else None
    request = Request(
        module,
        data,
        eval_data,
        loss,
        metrics or {},
        collate_fn,
        shape,
        scale_bytes,
        schedule_every,
        coordinator is not None,
        job,
    )
    cluster = functools.partial(
        Connection, coordinator or "", os.fspath(credentials) if credentials else None, None
    )
    with (
        _run_folder(out, str(job["name"])) as folder,
        # On the run's file system, so that the inputs need not be copied there.
        tempfile.TemporaryDirectory(prefix=".lockstep-", dir=folder) as temporary,
    ):
        work = Path(temporary)
        (work / "inputs").mkdir()
        prepared = prepare(request, work, work / "inputs")
        with kept_in_run(work / "inputs", folder) as inputs:
            job = {**prepared.job, "model": {"program": inputs / PROGRAM_FILE}}
            if prepared.has_own_data:
                job["data"] = {**job["data"], "path": inputs / "data"}
            file = write_job(work / "job.json", job)
            if coordinator is None:
                summary = _train_here(file, folder, flags, prepared.feeder, progress)
            else:
                summary = _train_on_cluster(file, folder, cluster, prepared, progress)
        weights, scores = _result(summary, folder)
        prepared.captured.load_into_module(load_file(weights))
    variables = None if coordinator is None else cluster().variables()
    return Fit(scores, summary, folder, functools.partial(_history, summary["job"], variables))
