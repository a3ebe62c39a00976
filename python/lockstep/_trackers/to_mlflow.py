"""A run in MLflow. The server's own record says what is still to be sent."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from lockstep._curves import Point
from lockstep._trackers.sources import Snapshot

# Its client reads these when it is imported. By default it retries for four minutes.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

_STATUS = {"SUCCEEDED": "FINISHED", "FAILED": "FAILED"}


class MlflowRun:
    def __init__(self, run: Snapshot, project: str | None) -> None:
        self._client = client = MlflowClient()
        name = project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or run.summary["project"]
        experiment = client.get_experiment_by_name(name)
        place = experiment.experiment_id if experiment else client.create_experiment(name)
        found = client.search_runs([place], f"tags.`lockstep.run` = '{run.key}'")
        if found:
            own = found[0]
        else:
            tags = {"lockstep.run": run.key, "mlflow.source.name": "lockstep"}
            started = round(float(run.key.partition(".job-")[0]) * 1000)
            own = client.create_run(place, started, tags, run.summary["name"])
        self.id: str = own.info.run_id
        self.place = f"MLflow's run {self.id}, in the experiment {name}"
        self._sent_tags: dict[str, str] = own.data.tags
        self.last_steps = {
            tag: max(it.step for it in client.get_metric_history(self.id, tag))
            for tag in own.data.metrics
        }
        # A parameter cannot change, so what a resume has changed is in the tag `lockstep.changes`.
        new = [
            Param(key, str(it)) for key, it in run.settings.items() if key not in own.data.params
        ]
        client.log_batch(self.id, params=new, synchronous=True)
        if not run.is_over:
            client.update_run(self.id, "RUNNING")

    def add(self, tag: str, points: Sequence[Point]) -> None:
        metrics = [Metric(tag, value, round(time * 1000), step) for step, time, value in points]
        self._client.log_batch(self.id, metrics, synchronous=True)

    def has_files(self, stamp: str) -> bool:
        return self._sent_tags.get("lockstep.files") == stamp

    def add_files(self, files: Mapping[str, Path], stamp: str) -> None:
        for name, file in files.items():
            folder = PurePosixPath(name).parent.name
            self._client.log_artifact(self.id, str(file), folder or None)
        self._client.set_tag(self.id, "lockstep.files", stamp, synchronous=True)

    def close(self, run: Snapshot) -> None:
        tags = {f"lockstep.{name}": it for name, it in run.facts.items()}
        tags["lockstep.tags"] = ", ".join(run.summary.get("tags", ()))
        # Such as the error of a run that has since been resumed.
        for name in [name for name, it in tags.items() if not it and name in self._sent_tags]:
            self._client.delete_tag(self.id, name)
        tags["mlflow.note.content"] = run.summary.get("notes", "")
        given = [RunTag(name, it) for name, it in tags.items() if it]
        self._client.log_batch(self.id, tags=given, synchronous=True)
        if run.is_over:
            last = max((it.times[-1] for it in run.curves.series.values() if it.times), default=0)
            status = _STATUS.get(run.summary["state"], "KILLED")
            self._client.set_terminated(self.id, status, round(last * 1000))
