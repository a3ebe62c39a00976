"""Starts `python -m lockstep.track`.

It has a process of its own because the trackers' clients take theirs over: ClearML's seeds the
random generators and hooks signals, and both have a current run that may be the user's.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, get_args

from lockstep._api import Error
from lockstep._command import Process, show_all
from lockstep._extras import require_extra

Tracker = Literal["mlflow", "clearml"]

# For the last points of a run that was interrupted.
_GRACE = 30


def check_tracker(tracker: str) -> None:
    """As far as that needs no slow import."""
    if tracker not in get_args(Tracker):
        raise Error("INVALID_ARGUMENT", f'the tracker is {tracker!r}, not "mlflow" or "clearml"')
    require_extra(tracker, tracker)
    if tracker == "mlflow" and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise Error("INVALID_ARGUMENT", "MLFLOW_TRACKING_URI: must name the server to send to")


def _show(line: str) -> None:
    if line.startswith("sending to ") or "warning: " in line or "Offline session stored" in line:
        show_all(line)


def _show_failure_too(line: str) -> None:
    """The training may have hours to go."""
    _show(re.sub("^lockstep: (?!warning)", "lockstep: warning: cannot send the run: ", line))


def _start(
    arguments: Sequence[str], variables: Mapping[str, str], show: Callable[[str], None]
) -> Process:
    command = sys.executable, "-m", "lockstep.track", "--json", *arguments
    # Ctrl-C is for the training, whose end is still to be sent.
    return Process(command, {**os.environ, **variables}, show, own_session=True)


def send(
    tracker: Tracker,
    target: str,
    variables: Mapping[str, str],
    project: str | None = None,
    follow: bool = False,
) -> str:
    """`target` is a folder's absolute path, or a job's number on the cluster in `variables`."""
    check_tracker(tracker)
    flags = [f"--project={project}"] * bool(project) + ["--follow"] * follow
    with _start([tracker, target, *flags], variables, _show) as process:
        return str(process.result()["id"])


@contextmanager
def following(tracker: Tracker, target: str, variables: Mapping[str, str]) -> Iterator[None]:
    """Sends a run while it trains. A tracker's failure is only a warning."""
    with _start([tracker, target, "--follow"], variables, _show_failure_too) as process:
        try:
            yield
        except BaseException:
            process.ends_within(_GRACE)
            raise
        try:
            process.result()
        except Error:
            try:
                # The tracker may be back by now.
                send(tracker, target, variables)
            except Error as error:
                show_all(f"lockstep: warning: the run is not all in {tracker}: {error}")
