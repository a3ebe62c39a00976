"""Runs a job to its end, on this machine or on a cluster, and writes its folder."""

from __future__ import annotations

import functools
import itertools
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from lockstep._api import Connection, Error
from lockstep._command import PathLike, job_arguments, local_path, run, set_flags, start
from lockstep._event_files import read_event_files
from lockstep._follow import Callback, Follower, Observers
from lockstep._job import State
from lockstep._run import Run
from lockstep._trackers.launch import Tracker

if TYPE_CHECKING:
    from lockstep._feed import Feeder


@contextmanager
def run_folder(out: PathLike | None, name: str) -> Iterator[Path]:
    """`out`, or a new folder under ./runs, which goes again if nothing is put in it."""
    if out:
        local_path(out, "out").mkdir(parents=True, exist_ok=True)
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


def _private_job(file: Path) -> tuple[Connection, str] | None:
    """`lockstep train` writes the file once it has submitted its job."""
    if not file.exists():
        return None
    address, authorization, job = file.read_text("utf-8").split("\n")
    return Connection(address, "", authorization.removeprefix("Bearer "), private=True), job


def _conclude(follower: Follower, summary: dict[str, Any], out: Path) -> None:
    follower.conclude(summary, lambda: read_event_files(out)[0].evaluations())


def train_here(
    arguments: Sequence[PathLike], out: Path, observers: Observers, feeder: Feeder | None = None
) -> None:
    with tempfile.TemporaryDirectory() as private, Follower(observers) as follower:
        file = Path(private, "job")
        flags = "--out", out, "--attached", "--feed-file", file
        with (
            feeder.serving(functools.partial(_private_job, file)) if feeder else nullcontext(),
            start("train", *arguments, *flags, show=follower.show) as process,
        ):
            while not file.exists() and not process.ends_within(0.01):
                pass
            if found := _private_job(file):
                follower.track(str(out), {})
                with closing(found[0]):
                    follower.follow(process, *found)
            summary = process.result(["CANCELLED"] * follower.wants_stop)
        _conclude(follower, summary, out)


def fetch_as_it_stands(link: Connection, job_id: str, out: Path) -> dict[str, Any]:
    """Returns the summary. A job without weights still has its curves and checkpoints."""
    summary: dict[str, Any] = run(
        "fetch", job_id, "--out", out, variables=link.variables(), states=get_args(State)
    )
    return summary


def follow_on_cluster(
    connect: Callable[[], Connection],
    job_id: str,
    out: Path,
    observers: Observers,
    on_leaving: str | None,
    feeder: Feeder | None = None,
) -> None:
    """`on_leaving` is the command, if any, for a job that is left before its end."""
    with closing(connect()) as link, Follower(observers) as follower:
        variables = link.variables()
        follower.track(job_id, variables)
        flags = ["--attached"] * (on_leaving == "cancel")
        try:
            with (
                feeder.serving(lambda: (connect(), job_id)) if feeder else nullcontext(),
                start("watch", job_id, *flags, variables=variables, show=follower.show) as process,
            ):
                follower.follow(process, link, job_id)
                process.result(["CANCELLED"] * (follower.wants_stop or on_leaving is None))
        except BaseException as cause:
            if on_leaving is None:
                raise
            with suppress(Error):
                if not isinstance(cause, Error):
                    run(on_leaving, job_id, variables=variables)
            with suppress(Error):
                fetch_as_it_stands(link, job_id, out)
            raise
        _conclude(follower, fetch_as_it_stands(link, job_id, out), out)


def local_flags(workers: int | None, threads: int | None) -> list[str]:
    given = {"workers": workers, "threads": threads}
    return [f"--{name}={it}" for name, it in given.items() if it is not None]


def train(
    job: PathLike | Mapping[str, Any],
    *,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    threads: int | None = None,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    track: Tracker | None = None,
) -> Run:
    """Trains a job file, or a job as a mapping, on this machine, as `lockstep train` does.

    `settings` change its keys as --set does. The other arguments are those of `fit`.
    """
    observers = Observers(callbacks, progress, track)
    name = job.get("name", "job") if isinstance(job, Mapping) else Path(job).stem
    with tempfile.TemporaryDirectory() as scratch:
        arguments = job_arguments(job, Path(scratch)) + set_flags(settings)
        with run_folder(out, str((settings or {}).get("name", name))) as folder:
            train_here(arguments + local_flags(workers, threads), folder, observers)
    return Run(folder)
