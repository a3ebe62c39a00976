"""The calls that users make."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from lockstep._api import Connection, Error, message, through_restart
from lockstep._command import (
    PathLike,
    as_json,
    as_settings,
    find_program,
    is_in_s3,
    job_arguments,
    lacks_program,
    local_path,
    require_program,
    run,
    set_flags,
    write_job,
)
from lockstep._curves import Curves, Row
from lockstep._fit import Fit, fit, trained
from lockstep._follow import Callback, Observers, updates
from lockstep._job import Job, Update, job_from
from lockstep._parts import write_part
from lockstep._run import Run, read_manifest, read_summary
from lockstep._sweep import Sweep, row_of_trial, sweep_from
from lockstep._trackers.launch import Tracker, send
from lockstep._train import follow_on_cluster, run_folder

if TYPE_CHECKING:
    from torch import nn

_CHUNK_BYTES = 512 << 10
_LONGEST_TRANSFER = 48 * 3600
_LONGEST_SAVE = 900
_TABLES = (".csv", ".tsv", ".jsonl", ".parquet")


def _check_needs_no_program(spec: Any, weights: PathLike | None) -> None:
    model = spec.model
    if model.config or model.HasField("transformer") or (model.pretrained and not model.arch):
        raise lacks_program("a job on text, which is tokenised at submission,")
    if model.pretrained and not weights:
        raise lacks_program("model.pretrained, unless its file is given as `weights`,")
    if is_in_s3(model.weights) and not weights:
        raise lacks_program("model.weights in S3, unless its file is given as `weights`,")
    # A CSV file with none of these is a manifest of images.
    has_columns = spec.data.target or model.arch == "mlp" or spec.task == "regression"
    if has_columns and Path(spec.data.path).suffix.lower() in _TABLES:
        raise lacks_program("a table, which is read at submission,")


def _folder_of_fit(job: Any) -> Path | None:
    """The folder that a detached `fit` has left for the job, if it is on this machine."""
    for folder in Path(job.spec.model.program).parents[2:3]:
        with suppress(Error, OSError):
            if read_summary(folder)["job"] == job.id:
                return folder
    return None


class Client:
    """A connection to a coordinator.

    `address` is by default $LOCKSTEP_COORDINATOR, or else 127.0.0.1:7117. `credentials` is a file
    of `lockstep credentials`, by default $LOCKSTEP_CREDENTIALS. A coordinator without accounts
    takes a `token`, by default $LOCKSTEP_TOKEN or that of one that this user runs on this machine.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        credentials: PathLike | None = None,
        token: str | None = None,
    ) -> None:
        address = address or os.environ.get("LOCKSTEP_COORDINATOR") or "127.0.0.1:7117"
        file = os.fspath(credentials) if credentials else None
        self._connect = functools.partial(Connection, address, file, token)
        self._link = self._connect()

    def close(self) -> None:
        """Closes the connection. A `with` block does so at its end."""
        self._link.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *cause: object) -> None:
        self.close()

    def submit(
        self,
        job: PathLike | Mapping[str, Any],
        *,
        settings: Mapping[str, Any] | None = None,
        weights: PathLike | None = None,
        upload_data: bool = False,
        resume: PathLike | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Queues a job file, or a job as a mapping. `settings` change its keys as --set does.

        `weights` is the file to start from, in place of model.weights or for model.pretrained.
        `upload_data` sends data.path along. `resume` is a run's folder or a checkpoint.
        Submitting again with the same `request_id` gives the first job.
        """
        flags = ["--upload-data"] * upload_data + [f"--resume={resume}"] * (resume is not None)
        if not find_program() and flags:
            raise lacks_program("upload_data" if upload_data else "resume")
        spec = self._read(job, settings) if weights or not find_program() else None
        # The program takes pretrained weights only from their repository.
        if not find_program() or (spec and spec.model.pretrained and not flags):
            return self._submit_without_program(spec, weights, request_id)
        if weights:
            flags += set_flags({"model.weights": weights})
        if request_id:
            flags.append(f"--request-id={request_id}")
        with tempfile.TemporaryDirectory() as scratch:
            arguments = job_arguments(job, Path(scratch)) + set_flags(settings)
            return self.status(self._as_user("submit", *arguments, *flags)["job"])

    def fit(self, module: nn.Module, data: Any, *arguments: Any, **options: Any) -> Fit:
        """`lockstep.fit` on this cluster. With `detach=True` it returns once the job is queued."""
        return fit(module, data, *arguments, coordinator=self, **options)

    @overload
    def attach(self, job_id: str, module: None = None, **options: Any) -> Run: ...

    @overload
    def attach(self, job_id: str, module: nn.Module, **options: Any) -> Fit: ...

    def attach(self, job_id: str, module: nn.Module | None = None, **options: Any) -> Run:
        """Follows any job to its end, writes its folder, and loads its weights into `module`.

        The options are `out`, `callbacks`, `progress` and `track`, as for `fit`.
        An interrupt leaves the job running.
        """
        require_program("`attach`")
        folder = self._attach(str(job_id), **options)
        if module is None:
            return Run(folder)
        from lockstep._module import TrainedModule

        return trained(folder, TrainedModule(module), self._connect)

    def curves(self, job_id: str) -> list[Row]:
        """A dict for every step so far, with the columns of `lockstep curves` that have a value."""
        return Curves().read_new(self._link, str(job_id)).rows()

    def history(self, job_id: str) -> list[Row]:
        """Returns a dict for each evaluation so far, with the columns of `lockstep curves`."""
        return Curves().read_new(self._link, str(job_id)).evaluations()

    def logs(self, job_id: str) -> list[dict[str, Any]]:
        """Returns the lines of the job's log, as `lockstep logs --json` prints them."""
        self.status(job_id)
        return list(self._command("logs", str(job_id)))

    def workers(self) -> list[dict[str, Any]]:
        """Returns the workers and servers, as `lockstep workers --json` prints them."""
        return list(self._command("workers"))

    def track(
        self, job_id: str, tracker: Tracker, *, project: str | None = None, follow: bool = False
    ) -> str:
        """Sends the job to "mlflow" or "clearml", and returns its id there.

        With `follow` it keeps sending until the job ends.
        """
        return send(tracker, self.status(job_id).id, self._link.variables(), project, follow)

    def status(self, job_id: str) -> Job:
        """Returns the job's present state, progress and results."""
        return self._about("GetJob", job_id)

    def jobs(self) -> Iterator[Job]:
        """Yields the cluster's jobs, newest first."""
        token = ""
        while True:
            page = self._link.call("JobService.ListJobs", page_token=token)
            yield from map(job_from, page.jobs)
            if not (token := page.next_page_token):
                return

    def watch(self, job_id: str) -> Iterator[Update]:
        """Yields an update at least once a second, until the job ends. Each note comes once."""
        with closing(updates(self._link, str(job_id))) as stream:
            for update in stream:
                notes = tuple(event.note for event in update.events if event.note)
                yield Update(job_from(update.job), notes)

    def wait(self, job_id: str, timeout: float | None = None) -> Job:
        """Waits for the job to end and returns it, whether it succeeded or not."""
        start = time.monotonic()
        for update in self.watch(job_id):
            if update.job.ended:
                break
            if timeout is not None and time.monotonic() - start > timeout:
                raise Error("DEADLINE_EXCEEDED", f"job {job_id} is still {update.job.state}")
        return update.job

    def fetch(self, job_id: str, folder: PathLike) -> Path:
        """Writes a finished job's run folder, and returns the path of its weights."""
        job = self.status(job_id)
        if not job.weights_sha256:
            raise Error("FAILED_PRECONDITION", f"job {job.id} is {job.state}, and has no weights")
        folder = local_path(folder, "folder")
        weights, summary = folder / "model.safetensors", folder / "summary.json"
        ours = summary.is_file() and job.weights_sha256.encode() in summary.read_bytes()
        if not ours and any(file.exists() for file in (weights, summary, folder / "job.yaml")):
            raise Error("ALREADY_EXISTS", f"{folder} holds another run's files")
        folder.mkdir(parents=True, exist_ok=True)
        if find_program():
            run("fetch", job.id, "--out", folder.absolute(), variables=self._link.variables())
        else:
            self._fetch_without_program(job, folder, has_summary=ours)
        return weights

    def pause(self, job_id: str) -> Job:
        """Returns when the job has saved its state."""
        return self._await_saved(self._about("PauseJob", job_id))

    def resume(self, job_id: str) -> Job:
        """Puts a paused job back in the queue."""
        return self._about("ResumeJob", job_id)

    def cancel(self, job_id: str, *, now: bool = False) -> Job:
        """Returns when the job has saved its state, which it does not if it is to end `now`."""
        return self._await_saved(self._about("CancelJob", job_id, now=now))

    def set_priority(self, job_id: str, priority: int) -> Job:
        """Changes the job's priority. A higher one runs first."""
        return self._about("SetJobPriority", job_id, priority=priority)

    def delete(self, job_id: str, *, only_artifacts: bool = False) -> None:
        """Deletes a job that has ended. With `only_artifacts` its history stays."""
        self._link.call("JobService.DeleteJob", id=str(job_id), only_artifacts=only_artifacts)

    def annotate(
        self,
        job_id: str,
        *,
        tags: Sequence[str] = (),
        untag: Sequence[str] = (),
        notes: str | None = None,
    ) -> Job:
        """Adds and removes tags, and replaces the notes."""
        add, remove = ([it] if isinstance(it, str) else it for it in (tags, untag))
        return self._about("AnnotateJob", job_id, add_tags=add, remove_tags=remove, notes=notes)

    def resubmit(self, job_id: str, settings: Mapping[str, Any] | None = None) -> Job:
        """Queues the job again with changes, and with the files that were uploaded for it."""
        changes = as_settings(settings)
        return self._about("ResubmitJob", job_id, settings=changes, request_id=uuid.uuid4().hex)

    def sweep(
        self,
        sweep: PathLike | Mapping[str, Any],
        *,
        settings: Mapping[str, Any] | None = None,
        upload_data: bool = False,
    ) -> Sweep:
        """Starts a sweep file, or a sweep as a mapping, whose `job` may be a mapping too.

        It returns once the coordinator has all the trials. `settings` change the job of each.
        """
        flags = ["--detach", *set_flags(settings), *["--upload-data"] * upload_data]
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(sweep, Mapping):
                given = dict(sweep)
                if isinstance(job := given.get("job"), Mapping):
                    # Each trial is named after the sweep.
                    job = {key: it for key, it in job.items() if key != "name"}
                if job is not None:
                    given["job"], *keys = job_arguments(job, Path(scratch))
                    flags = keys + flags
                sweep = write_job(Path(scratch, "sweep.json"), given)
            started = self._as_user("sweep", Path(sweep).absolute(), *flags)
        return self.sweep_status(started["sweep"])

    def sweep_status(self, sweep_id: str) -> Sweep:
        """Returns the sweep's present state and its best trial so far."""
        found = self._link.call("JobService.GetSweep", id=str(sweep_id), after_trial=2**31 - 1)
        return sweep_from(found.sweep)

    def sweeps(self) -> Iterator[Sweep]:
        """Yields the cluster's sweeps, newest first."""
        before = ""
        while page := self._link.call("JobService.ListSweeps", before_id=before).sweeps:
            yield from map(sweep_from, page)
            before = page[-1].id

    def trials(self, sweep_id: str) -> list[dict[str, Any]]:
        """A dict for each trial, in order: its job, state, settings and latest evaluation."""
        rows: list[dict[str, Any]] = []
        read = functools.partial(self._link.call, "JobService.GetSweep", id=str(sweep_id))
        while page := read(after_trial=len(rows)).trials:
            rows += map(row_of_trial, page)
        return rows

    def wait_sweep(self, sweep_id: str, timeout: float | None = None) -> Sweep:
        """The sweep as it ended, however that was. It waits through a coordinator's restart."""
        start, sweep = time.monotonic(), self.sweep_status(sweep_id)
        while not sweep.ended:
            if timeout is not None and time.monotonic() - start > timeout:
                raise Error("DEADLINE_EXCEEDED", f"sweep {sweep_id} is still {sweep.state}")
            time.sleep(0.2)
            sweep = through_restart(lambda: self.sweep_status(sweep_id))
        return sweep

    def cancel_sweep(self, sweep_id: str) -> Sweep:
        """Returns when its running trials have saved their state."""
        self._link.call("JobService.CancelSweep", id=str(sweep_id))
        return self.wait_sweep(sweep_id, _LONGEST_SAVE)

    def _command(self, name: str, *arguments: PathLike) -> Any:
        return run(name, *arguments, variables=self._link.variables())

    def _as_user(self, name: str, *arguments: PathLike) -> Any:
        require_program(f"`{name}`")
        # Unlike the program's exit code, this call says why the coordinator cannot be used.
        self._link.call("ArtifactService.FindArtifact", sha256="0" * 64)
        return self._command(name, *arguments)

    def _attach(
        self,
        job_id: str,
        out: PathLike | None = None,
        callbacks: Sequence[Callback] = (),
        progress: bool = True,
        track: Tracker | None = None,
    ) -> Path:
        observers = Observers(callbacks, progress, track)
        job = self._link.call("JobService.GetJob", id=job_id).job
        if job.spec.data.feed and not job_from(job).ended:
            cause = f"the samples of job {job_id} are drawn by lockstep.fit; repeat that call"
            raise Error("FAILED_PRECONDITION", cause)
        with run_folder(out or _folder_of_fit(job), job.spec.name) as folder:
            follow_on_cluster(self._connect, job_id, folder, observers, None)
        return folder

    def _read(self, job: PathLike | Mapping[str, Any], settings: Mapping[str, Any] | None) -> Any:
        file = Path("job.json" if isinstance(job, Mapping) else job).absolute()
        return self._link.call(
            "JobService.ReadJobFile",
            contents=as_json(dict(job)).encode() if isinstance(job, Mapping) else file.read_bytes(),
            path="/" + file.as_posix().lstrip("/"),
            settings=as_settings(settings),
        ).spec

    def _submit_without_program(
        self, spec: Any, weights: PathLike | None, request_id: str | None
    ) -> Job:
        if not find_program():
            _check_needs_no_program(spec, weights)
        for key in ("path", "eval_path"):
            if spec.data.HasField(key) and not getattr(spec.data, key).startswith(("/", "s3://")):
                setattr(spec.data, key, Path(getattr(spec.data, key)).absolute().as_posix())
        if weights and not spec.model.weights and not spec.model.pretrained:
            spec.model.weights = Path(weights).absolute().as_posix()
        named = spec.model.weights or spec.model.onnx or spec.model.program
        start = weights or named.removeprefix("/" if os.name == "nt" else "")
        submitted = self._link.call(
            "JobService.SubmitJob",
            spec=spec,
            request_id=request_id or uuid.uuid4().hex,
            start_weights_sha256=self._upload(local_path(start, "weights")) if start else "",
        )
        return job_from(submitted.job)

    def _about(self, name: str, job_id: str, **fields: Any) -> Job:
        return job_from(self._link.call(f"JobService.{name}", id=str(job_id), **fields).job)

    def _await_saved(self, job: Job) -> Job:
        deadline = time.monotonic() + _LONGEST_SAVE
        while job.state == "RUNNING":
            if time.monotonic() > deadline:
                raise Error("DEADLINE_EXCEEDED", f"job {job.id} is still saving")
            time.sleep(0.05)
            job = self.status(job.id)
        return job

    def _fetch_without_program(self, job: Job, folder: Path, has_summary: bool) -> None:
        if not has_summary:
            fields = dataclasses.asdict(job)
            fields["eval"] |= fields["eval"].pop("metrics")
            summary = {"job": fields.pop("id"), **fields, "format_version": 1}
            (folder / "summary.json").write_text(as_json(summary), "utf-8")
        job_yaml = self._link.call("JobService.GetJobDetails", id=job.id).job_yaml
        (folder / "job.yaml").write_text(job_yaml, "utf-8")
        self._download(job.weights_sha256, folder / "model.safetensors")
        for checkpoint in self._link.call("JobService.GetJob", id=job.id).job.checkpoints:
            file = folder / f"checkpoints/step-{checkpoint.steps:08}.safetensors"
            file.parent.mkdir(exist_ok=True)
            self._download(checkpoint.sha256, file, checkpoint.parts)
            if inputs := read_manifest(file).get("inputs"):
                (folder / "inputs.json").write_text(as_json(inputs), "utf-8")

    def _upload(self, file: Path) -> str:
        digest = hashlib.sha256()
        with file.open("rb") as source:

            def requests() -> Iterator[Any]:
                while chunk := source.read(_CHUNK_BYTES):
                    digest.update(chunk)
                    yield message("UploadArtifactRequest", chunk=chunk)
                yield message("UploadArtifactRequest", sha256=digest.hexdigest())

            self._link.start("ArtifactService.UploadArtifact", requests(), _LONGEST_TRANSFER)
        return digest.hexdigest()

    def _chunks_of(self, sha256: str) -> Iterator[bytes]:
        request = message("DownloadArtifactRequest", sha256=sha256)
        stream = self._link.start("ArtifactService.DownloadArtifact", request, _LONGEST_TRANSFER)
        digest = hashlib.sha256()
        with self._link.explained():
            for response in stream:
                digest.update(response.chunk)
                yield response.chunk
        if digest.hexdigest() != sha256:
            raise Error("DATA_LOSS", f"the coordinator's copy of {sha256} is damaged")

    def _download(self, sha256: str, file: Path, parts: Sequence[str] = ()) -> None:
        partial = file.with_name(f".partial-{uuid.uuid4().hex}")
        try:
            with partial.open("wb") as target:
                for part in parts:
                    write_part(self._chunks_of(part), sha256, target)
                if not parts:
                    target.writelines(self._chunks_of(sha256))
                target.flush()
                os.fsync(target.fileno())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
