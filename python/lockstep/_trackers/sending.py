"""Copies a run to a tracker, once or until the run ends."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from lockstep._api import Error
from lockstep._curves import Point
from lockstep._trackers.sources import ClusterSource, FolderSource, Snapshot

_BATCH = 1000
_LONGEST_CALL = 300
_LONGEST_UPLOAD = 6 * 3600


class TrackedRun(Protocol):
    id: str
    place: str
    last_steps: dict[str, int]
    """By tag, the last step that need not be sent."""

    def __init__(self, run: Snapshot, project: str | None) -> None: ...
    def add(self, tag: str, points: Sequence[Point]) -> None: ...
    def has_files(self, stamp: str) -> bool: ...
    def add_files(self, files: Mapping[str, Path], stamp: str) -> None: ...
    def close(self, run: Snapshot) -> None: ...


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """Ends the process, since ClearML's client retries for hours and cannot be interrupted."""

    def give_up() -> None:
        print(f"lockstep: the tracker has not answered in {seconds} s", file=sys.stderr, flush=True)
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _send_points(run: Snapshot, tracked: TrackedRun) -> None:
    for tag, series in run.curves.series.items():
        points = series.after(tracked.last_steps.get(tag, -1))
        while batch := list(itertools.islice(points, _BATCH)):
            with _deadline(_LONGEST_CALL):
                tracked.add(tag, batch)
            tracked.last_steps[tag] = batch[-1][0]


def copy_run(
    source: FolderSource | ClusterSource, kind: type[TrackedRun], project: str | None, follow: bool
) -> str:
    """Returns the run's id in the tracker."""
    tracked: TrackedRun | None = None
    earlier: Snapshot | None = None
    while True:
        began = time.monotonic()
        run = source.snapshot()
        # A long run's files take a while to read, and that must not take a core from training.
        pause = max(1.0, 20 * (time.monotonic() - began))
        if tracked and earlier and run.key and run.key != earlier.key:
            # The folder's run has started anew.
            with _deadline(_LONGEST_CALL):
                tracked.close(replace(earlier, is_over=True))
            tracked = None
        if run.key:
            if tracked is None:
                with _deadline(_LONGEST_CALL):
                    tracked = kind(run, project)
                print(f"sending to {tracked.place}", file=sys.stderr, flush=True)
            _send_points(run, tracked)
            earlier = run
        if run.is_over or not follow:
            break
        time.sleep(min(pause, 60))
    if tracked is None:
        raise Error("FAILED_PRECONDITION", "the run's folder has no curves yet")
    stamp = " ".join(run.facts[name] for name in ("job", "state", "steps"))
    with _deadline(_LONGEST_UPLOAD):
        if run.is_over and not tracked.has_files(stamp):
            with source.files() as files:
                tracked.add_files(files, stamp)
        tracked.close(run)
    return tracked.id
