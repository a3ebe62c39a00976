"""A run in ClearML.

Every point is sent each time. The server keeps one value for a task's series and iteration, and
the client does not say which points it has failed to deliver.
"""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from lockstep._api import Error
from lockstep._curves import Point
from lockstep._trackers.sources import Snapshot

# With these its client would take the caller's own task for this one.
for _name in ("PROC_MASTER_ID", "TASK_ID", "SET_ITERATION_OFFSET"):
    os.environ.pop(f"CLEARML_{_name}", None)
    os.environ.pop(f"TRAINS_{_name}", None)

from clearml import Task  # noqa: E402
from clearml.backend_api.session.defs import ENV_HOST  # noqa: E402
from clearml.config import config, config_obj  # noqa: E402

# Its default, a forked reporter, sleeps after every hundred points.
config_obj.set_overrides({"sdk": {"development": {"report_use_subprocess": False}}})
config.clear_config_impl()


class _NoBindings(dict[str, bool]):
    """Turns off every framework's binding, and also the look at the git repository.

    That would upload the current folder's changes, and ask ClearML's site for a newer version.
    """

    def get(self, *_: object) -> bool:
        return False


def _earlier_task(project: str, tag: str) -> str | None:
    if Task.is_offline():
        return None
    if not (
        ENV_HOST.get() or config_obj.get("api.api_server", "") or config_obj.get("api.host", "")
    ):
        raise Error(
            "INVALID_ARGUMENT",
            "ClearML has no server to send to; run clearml-init, "
            "or set CLEARML_API_HOST or CLEARML_OFFLINE_MODE=1",
        )
    found = Task.get_tasks(tags=[tag], allow_archived=False)
    return next((str(it.id) for it in found if it.get_project_name() == project), None)


class ClearmlRun:
    def __init__(self, run: Snapshot, project: str | None) -> None:
        self._project, self._tag = project or run.summary["project"], f"lockstep:{run.key}"
        earlier = _earlier_task(self._project, self._tag)
        self._task = Task.init(
            self._project,
            run.summary["name"],
            tags=[self._tag, *run.summary.get("tags", ())],
            reuse_last_task_id=earlier or False,
            # As a number, it is what is added to each iteration.
            continue_last_task=0 if earlier else False,
            auto_connect_arg_parser=False,
            auto_connect_frameworks=_NoBindings(detect_repository=False),
            auto_resource_monitoring=False,
            auto_connect_streams=False,
        )
        self.id: str = self._task.id
        self.place = f"ClearML's task {self.id}, in the project {self._project}"
        self.last_steps: dict[str, int] = {}
        self._task.set_parameters_as_dict({"job": run.settings})
        self._task.get_logger().set_reporting_nan_value(float("nan"))

    def add(self, tag: str, points: Sequence[Point]) -> None:
        # A chart for each metric, with a line for training and one for evaluation.
        series, _, title = tag.rpartition("/")
        logger = self._task.get_logger()
        for step, _, value in points:
            logger.report_scalar(title, series or title, value, step)
        self._task.flush(wait_for_uploads=True)

    def has_files(self, stamp: str) -> bool:
        return bool(self._task.get_parameter("lockstep/files") == stamp)

    def add_files(self, files: Mapping[str, Path], stamp: str) -> None:
        for name, file in files.items():
            if not self._task.upload_artifact(name, file, wait_on_upload=True):
                raise Error("ABORTED", f"ClearML has not taken {name}")
        self._task.set_parameter("lockstep/files", stamp)

    def close(self, run: Snapshot) -> None:
        task, state = self._task, run.summary["state"]
        task.set_parameters_as_dict({"lockstep": run.facts})
        if notes := run.summary.get("notes"):
            task.set_comment(notes)
        # This also marks it as completed.
        task.close()
        if Task.is_offline():
            self._remove_earlier_sessions(Path(task.get_offline_mode_folder()))
        elif not run.is_over:
            task.mark_started(force=True)
        elif state == "FAILED":
            task.mark_failed(status_message=run.summary["error"], force=True)
        elif state != "SUCCEEDED":
            task.mark_stopped(force=True)

    def _remove_earlier_sessions(self, own: Path) -> None:
        """An offline session cannot be continued, and importing both would give two tasks."""
        for archive in own.parent.glob("offline-*.zip"):
            folder = archive.with_suffix("")
            try:
                task = json.loads((folder / "task.json").read_bytes())
            except (OSError, ValueError):
                continue
            is_same = self._tag in task.get("tags", ()) and task["project_name"] == self._project
            if is_same and folder != own:
                archive.unlink()
                shutil.rmtree(folder)
