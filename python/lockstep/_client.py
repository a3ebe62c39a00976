"""The calls that users make."""

import dataclasses
import hashlib
import json
import os
import struct
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lockstep._api import Connection, Error, message
from lockstep._command import as_json, find_program, run
from lockstep._job import Job, Update, job_from

_CHUNK_BYTES = 512 << 10
_LONGEST_TRANSFER = 6 * 3600
# With a coordinator that has gone.
_PATIENCE = 60
_LONGEST_SAVE = 900

PathLike = str | os.PathLike[str]


class Client:
    def __init__(
        self,
        address: str | None = None,
        *,
        credentials: PathLike | None = None,
        token: str | None = None,
    ) -> None:
        address = address or os.environ.get("LOCKSTEP_COORDINATOR") or "127.0.0.1:7117"
        self._link = Connection(address, os.fspath(credentials) if credentials else None, token)

    def close(self) -> None:
        self._link.channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *cause: object) -> None:
        self.close()

    def submit(
        self,
        job: PathLike | Mapping[str, Any],
        *,
        settings: Mapping[str, Any] | None = None,
        weights: PathLike | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Queues a job file, or a job as a mapping. `settings` change its keys as --set does.

        `weights` is the file to start from, in place of model.weights or for model.pretrained.
        Submitting again with the same `request_id` gives the first job.
        """
        file = Path("job.json" if isinstance(job, Mapping) else job).absolute()
        spec = self._link.call(
            "JobService.ReadJobFile",
            contents=as_json(dict(job)).encode() if isinstance(job, Mapping) else file.read_bytes(),
            path="/" + file.as_posix().lstrip("/"),
            settings=[f"{key}={as_json(value)}" for key, value in (settings or {}).items()],
        ).spec
        for key in ("path", "eval_path"):
            if spec.data.HasField(key) and not getattr(spec.data, key).startswith("/"):
                setattr(spec.data, key, Path(getattr(spec.data, key)).absolute().as_posix())
        if weights and not spec.model.weights and not spec.model.pretrained:
            spec.model.weights = Path(weights).absolute().as_posix()
        named = spec.model.weights or spec.model.onnx or spec.model.program
        start = weights or named.removeprefix("/" if os.name == "nt" else "")
        submitted = self._link.call(
            "JobService.SubmitJob",
            spec=spec,
            request_id=request_id or uuid.uuid4().hex,
            start_weights_sha256=self._upload(Path(start)) if start else "",
        )
        return job_from(submitted.job)

    def status(self, job_id: str) -> Job:
        return self._about("GetJob", job_id)

    def jobs(self) -> Iterator[Job]:
        """Newest first."""
        token = ""
        while True:
            page = self._link.call("JobService.ListJobs", page_token=token)
            yield from map(job_from, page.jobs)
            if not (token := page.next_page_token):
                return

    def watch(self, job_id: str) -> Iterator[Update]:
        """At least once a second, until the job has ended. Each note comes once."""
        request = message("WatchJobRequest", id=str(job_id))
        lost_at = None
        while True:
            stream = self._link.start("JobService.WatchJob", request, timeout=600)
            try:
                with self._link.explained():
                    for update in stream:
                        lost_at = None
                        for event in update.events:
                            request.after_sequence = event.sequence
                        notes = tuple(event.note for event in update.events if event.note)
                        yield Update(job_from(update.job), notes)
                return
            except Error as error:
                lost_at = lost_at or time.monotonic()
                passing = error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")
                if not passing or time.monotonic() - lost_at > _PATIENCE:
                    raise
                time.sleep(0.2)
            finally:
                stream.cancel()

    def wait(self, job_id: str, timeout: float | None = None) -> Job:
        """The job as it ended, however that was."""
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
        folder = Path(folder)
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
        return self._about("ResumeJob", job_id)

    def cancel(self, job_id: str, *, now: bool = False) -> Job:
        """Returns when the job has saved its state, which it does not if it is to end `now`."""
        return self._await_saved(self._about("CancelJob", job_id, now=now))

    def set_priority(self, job_id: str, priority: int) -> Job:
        return self._about("SetJobPriority", job_id, priority=priority)

    def delete(self, job_id: str, *, only_artifacts: bool = False) -> None:
        self._link.call("JobService.DeleteJob", id=str(job_id), only_artifacts=only_artifacts)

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
            self._download(checkpoint.sha256, file)
            with file.open("rb") as source:
                header = json.loads(source.read(*struct.unpack("<Q", source.read(8))))
            if inputs := json.loads(header["__metadata__"]["lockstep.manifest"]).get("inputs"):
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

    def _download(self, sha256: str, file: Path) -> None:
        request = message("DownloadArtifactRequest", sha256=sha256)
        stream = self._link.start("ArtifactService.DownloadArtifact", request, _LONGEST_TRANSFER)
        partial = file.with_name(f".partial-{uuid.uuid4().hex}")
        digest = hashlib.sha256()
        try:
            with partial.open("wb") as target, self._link.explained():
                for response in stream:
                    digest.update(response.chunk)
                    target.write(response.chunk)
                target.flush()
                os.fsync(target.fileno())
            if digest.hexdigest() != sha256:
                raise Error("DATA_LOSS", f"the coordinator's copy of {sha256} is damaged")
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
