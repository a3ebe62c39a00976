"""A run as a tracker gets it, from its folder or from its cluster."""

import dataclasses
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lockstep._api import through_restart
from lockstep._client import Client
from lockstep._command import as_json, find_program
from lockstep._curves import Curves
from lockstep._event_files import read_event_files, run_key
from lockstep._job import job_from
from lockstep._run import read_summary
from lockstep._train import fetch_as_it_stands

_FILES = "job.yaml", "summary.json", "inputs.json", "best.safetensors", "model.safetensors"


def _flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, as_json(value) if isinstance(value, list | Mapping) else value


@dataclasses.dataclass(frozen=True)
class Snapshot:
    key: str
    """The same whenever this run is sent, and for no other. Empty if it is not known yet."""
    summary: Mapping[str, Any]
    job_yaml: str
    curves: Curves
    is_over: bool
    """Nothing more will come, unless it is resumed."""

    @property
    def settings(self) -> dict[str, Any]:
        """By the keys of --set."""
        import yaml

        return dict(_flattened(yaml.safe_load(self.job_yaml)))

    @property
    def facts(self) -> dict[str, str]:
        names = "job", "state", "steps", "weights_sha256", "version", "reproducible", "error"
        facts = {name: str(self.summary.get(name, "")) for name in names}
        facts["changes"] = "; ".join(self.summary.get("changes", ()))
        return facts


def _files_in(folder: Path) -> dict[str, Path]:
    paths = [*(folder / name for name in _FILES), *sorted(folder.glob("tokenizer/*"))]
    return {it.relative_to(folder).as_posix(): it for it in paths if it.is_file()}


class FolderSource:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _is_being_written(self) -> bool:
        """`train` and `fetch` hold a lock on the folder."""
        if sys.platform != "linux":
            return False
        import fcntl

        folder = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            os.close(folder)
        return False

    def snapshot(self) -> Snapshot:
        # First, so that the run's last points are not missed.
        is_live = self._is_being_written()
        if is_live and not (self._folder / "job.yaml").exists():
            return Snapshot("", {}, "", Curves(), False)
        summary = read_summary(self._folder)
        job_yaml = (self._folder / "job.yaml").read_text("utf-8")
        curves, key = read_event_files(self._folder)
        return Snapshot(key, summary, job_yaml, curves, not is_live)

    @contextmanager
    def files(self) -> Iterator[dict[str, Path]]:
        yield _files_in(self._folder)


class ClusterSource:
    def __init__(self, client: Client, job_id: str) -> None:
        self._client, self._link, self._id = client, client._link, job_id
        self._curves, self._job_yaml = Curves(), ""

    def snapshot(self) -> Snapshot:
        return through_restart(self._snapshot)

    def _snapshot(self) -> Snapshot:
        it = self._link.call("JobService.GetJob", id=self._id).job
        if not self._job_yaml:
            self._job_yaml = self._link.call("JobService.GetJobDetails", id=self._id).job_yaml
        self._curves.read_new(self._link, self._id)
        job = job_from(it)
        own = {"job": job.id, "version": it.version, "changes": list(it.provenance.changes)}
        key = run_key(it.submitted_at, job.id)
        return Snapshot(key, dataclasses.asdict(job) | own, self._job_yaml, self._curves, job.ended)

    @contextmanager
    def files(self) -> Iterator[dict[str, Path]]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            if find_program():
                fetch_as_it_stands(self._link, self._id, folder)
            elif self._client.status(self._id).weights_sha256:
                self._client.fetch(self._id, folder)
            else:
                (folder / "job.yaml").write_text(self._job_yaml, "utf-8")
            yield _files_in(folder)
