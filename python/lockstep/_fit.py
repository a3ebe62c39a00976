"""Trains a PyTorch module."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lockstep._api import Connection, Error
from lockstep._arguments import check_arguments
from lockstep._command import PathLike, require_program, write_job
from lockstep._follow import Callback, Observers
from lockstep._generator_lock import held_for_callback
from lockstep._inputs import kept_in_run
from lockstep._run import Run, as_paths
from lockstep._submit import submit
from lockstep._trackers.launch import Tracker
from lockstep._train import follow_on_cluster, local_flags, run_folder, train_here

if TYPE_CHECKING:
    from torch import nn

    from lockstep._client import Client
    from lockstep._module import TrainedModule


class Fit(Run):
    """A run, and the module that has its weights."""

    def __init__(
        self, out: Path, module: TrainedModule, connect: Callable[[], Connection] | None
    ) -> None:
        super().__init__(out)
        self._module: TrainedModule | None = module
        self._connect = connect

    def __getstate__(self) -> dict[str, Any]:
        # The rest holds functions and credentials.
        return {"out": self.out, "summary": self.summary, "_module": None, "_connect": None}

    def attach(
        self,
        *,
        callbacks: Sequence[Callback] = (),
        progress: bool = True,
        track: Tracker | None = None,
    ) -> Fit:
        """Follows a detached run to its end, and loads its weights into the module.

        An interrupt leaves the job running.
        """
        if self._connect is None or self._module is None:
            raise Error("FAILED_PRECONDITION", "attach: is for a run that this process detached")
        observers = Observers(callbacks, progress, track)
        follow_on_cluster(self._connect, self.id, self.out, observers, None)
        ended = trained(self.out, self._module, self._connect)
        self.__dict__ = ended.__dict__
        return self

    def predict(
        self,
        data: Any = None,
        *,
        texts: Sequence[str] | None = None,
        out: PathLike | None = None,
        batch_size: int = 64,
    ) -> Any:
        """Gives the module's outputs for samples in memory, which need no labels.

        They are prepared as the training samples were. For files it is `Run.predict`.
        """
        if data is None or texts is not None or as_paths(data) or self._module is None:
            return super().predict(data, texts=texts, out=out)
        if not self._module.is_loaded:
            raise Error("FAILED_PRECONDITION", f"job {self.id} is detached; call attach() first")
        return self._module.predict(data, batch_size)


def trained(out: Path, module: TrainedModule, connect: Callable[[], Connection] | None) -> Fit:
    """Loads the run's weights into the module."""
    result = Fit(out, module, connect)
    module.load(result.weights)
    return result


@contextmanager
def _explaining_refusal(out: Path) -> Iterator[None]:
    try:
        yield
    except Error as error:
        # The command's own words name its flags, and files that the user has never seen.
        if error.code != "ALREADY_EXISTS":
            raise
        raise Error(
            error.code,
            f"out: {out} holds the weights of a different job, which had another module, "
            "other starting weights, other data or other settings; choose another folder",
        ) from error


def _cluster(
    coordinator: str | Client | None, credentials: PathLike | None
) -> Callable[[], Connection] | None:
    if isinstance(coordinator, str):
        path = os.fspath(credentials) if credentials else None
        return functools.partial(Connection, coordinator, path, None)
    return None if coordinator is None else coordinator._connect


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
    coordinator: str | Client | None = None,
    credentials: PathLike | None = None,
    detach: bool = False,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    track: Tracker | None = None,
    **job: Any,
) -> Fit:
    """Trains a module, and loads its weights and BatchNorm statistics back into it.

    `data` is a path, a data set's name or a job's `data` section; or arrays, a list or a Dataset.
    For tuples a batch's loss is `loss(module(x), y, ...)`, by default cross-entropy. For dicts
    it is `loss(module(**batch), batch)`, by default the output's own. Each of `metrics` takes the
    same arguments. `optimizer` and `schedule` are a job's sections, or PyTorch's objects.
    It trains on this machine unless there is a `coordinator`. With `detach` it returns once the
    job is queued there, and `attach` gives the result. `out` is the run's folder.
    Each of `callbacks` gets each evaluation's row of the history, and stops the run by returning
    True. `track` sends the run to "mlflow" or "clearml" as it goes.
    Other arguments are the keys of a job file, such as `epochs`, `batch_size` and `workers`.
    """
    require_program("`fit`")
    from lockstep._module import TrainedModule
    from lockstep._prepare import PROGRAM_FILE, Request, prepare
    from lockstep._start_weights import with_start_weights

    check_arguments(data, eval_data, loss, metrics, job)
    if job.get("device") is not None:
        # It may be a torch.device.
        job["device"] = str(job["device"])
    if schedule_every not in ("epoch", "step"):
        raise Error("INVALID_ARGUMENT", 'schedule_every: must be "epoch" or "step"')
    observers, connect = Observers(callbacks, progress, track), _cluster(coordinator, credentials)
    if detach and connect is None:
        raise Error("INVALID_ARGUMENT", "detach: needs a coordinator")
    if detach and (callbacks or track):
        raise Error("INVALID_ARGUMENT", "detach: give callbacks and track to attach() instead")
    job = {"name": type(module).__name__, **job}
    is_count = connect is None and isinstance(job.get("workers"), int)
    flags = local_flags(job.pop("workers") if is_count else None, threads)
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
    with (
        run_folder(out, str(job["name"])) as folder,
        # On the run's file system, so that the inputs need not be copied there.
        tempfile.TemporaryDirectory(prefix=".lockstep-", dir=folder) as temporary,
    ):
        work = Path(temporary)
        (work / "inputs").mkdir()
        with with_start_weights(request, folder):
            prepared = prepare(request, work, work / "inputs")
        if prepared.feeder and detach:
            raise Error(
                "INVALID_ARGUMENT",
                "detach: a data set with random transforms, or a collate_fn, needs this process "
                "to draw its samples",
            )
        if prepared.feeder:
            observers = replace(observers, callbacks=[held_for_callback()(it) for it in callbacks])
        with kept_in_run(work / "inputs", folder) as inputs:
            job = {**prepared.job, "model": {"program": inputs / PROGRAM_FILE}}
            if prepared.has_own_data:
                job["data"] = {**job["data"], "path": inputs / "data"}
            file = write_job(work / "job.json", job)
            own = TrainedModule(module, prepared, inputs)
            if connect is None:
                with _explaining_refusal(folder):
                    train_here([file, *flags], folder, observers, prepared.feeder)
                return trained(folder, own, None)
            with closing(connect()) as link, _explaining_refusal(folder):
                summary = submit(link, file, inputs / PROGRAM_FILE, folder, prepared.has_own_data)
            if detach:
                detached = Fit(folder, own, connect)
                # An earlier run of the same job keeps the folder's until this one has ended.
                detached.summary = summary
                return detached
            job_id = str(summary["job"])
            on_leaving = "pause" if prepared.feeder else "cancel"
            follow_on_cluster(connect, job_id, folder, observers, on_leaving, prepared.feeder)
            return trained(folder, own, connect)
