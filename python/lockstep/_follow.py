"""Follows a job as it runs: its updates, a progress bar and the user's callbacks."""

import re
import sys
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

from lockstep._api import RECONNECT_TIMEOUT, TRANSIENT, Connection, Error, message
from lockstep._command import Process, show_warnings
from lockstep._curves import Row, row_of_event
from lockstep._generator_lock import released
from lockstep._trackers.launch import Tracker, check_tracker, following

Callback = Callable[[Row], Any]

# The bar takes the place of the program's lines of progress.
_PROGRESS = re.compile(r"epoch \d+/\d+  |starting$")
_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]"


@released()
def _next_update(stream: Any) -> Any:
    return next(stream, None)


def updates(
    link: Connection, job_id: str, is_wanted: Callable[[], bool] = lambda: True
) -> Generator[Any, None, None]:
    """Each WatchJobResponse until the job has ended, through a restart of the coordinator."""
    request = message("WatchJobRequest", id=job_id)
    lost_at = None
    while is_wanted():
        stream = link.start("JobService.WatchJob", request, timeout=600)
        try:
            with link.explained():
                while (update := _next_update(stream)) is not None:
                    lost_at = None
                    for event in update.events:
                        request.after_sequence = event.sequence
                    yield update
                    if not is_wanted():
                        break
            return
        except Error as error:
            lost_at = lost_at or time.monotonic()
            if error.code not in TRANSIENT or time.monotonic() - lost_at > RECONNECT_TIMEOUT:
                raise
            time.sleep(0.05)
        finally:
            stream.cancel()


@dataclass(frozen=True)
class Observers:
    """The arguments of `fit`, `train` and `attach` that say who hears of the run."""

    callbacks: Sequence[Callback]
    progress: bool
    track: Tracker | None

    def __post_init__(self) -> None:
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise Error("INVALID_ARGUMENT", "callbacks: must be a list of functions")
        if self.track is not None:
            check_tracker(self.track)


def _is_true(answer: Any) -> bool:
    """A callback's last expression may be anything, so only a boolean counts, of any library."""
    return (answer.tolist() if hasattr(answer, "tolist") else answer) is True


class Follower(ExitStack):
    """Callbacks run in the caller's thread, and see each evaluation once, in order."""

    def __init__(self, observers: Observers) -> None:
        super().__init__()
        self._observers = observers
        self._bar: Any = None
        self._seen_step = 0
        self._scores: Row = {}
        self.wants_stop = False

    def show(self, line: str) -> None:
        """For a line of the program's."""
        if not self._observers.progress:
            show_warnings(line)
        elif not _PROGRESS.match(line):
            from tqdm.auto import tqdm

            # An interrupt can leave the lock held by the main thread.
            tqdm.write(line, file=sys.stderr, nolock=True)

    def track(self, target: str, variables: dict[str, str]) -> None:
        """Sends the run to the tracker, if there is one, until this is closed."""
        if self._observers.track is not None:
            self.enter_context(following(self._observers.track, target, variables))

    def follow(self, process: Process, link: Connection, job_id: str) -> None:
        """Until the job or the process ends. The process says what has gone wrong, if anything."""
        stream, is_cancelled = updates(link, job_id, lambda: not process.ends_within(0)), False
        with closing(stream):
            while True:
                try:
                    update = next(stream)
                except (StopIteration, Error):
                    return
                self._hear(row_of_event(it) for it in update.events if it.HasField("evaluated"))
                at = update.job.progress
                label = f"epoch {at.epoch}/{at.total_epochs}"
                self._draw(label, at.steps, at.total_steps, at.train_loss)
                if self.wants_stop and not is_cancelled:
                    # It may have just ended.
                    with suppress(Error):
                        link.call("JobService.CancelJob", id=job_id)
                        is_cancelled = True

    def conclude(self, summary: dict[str, Any], history: Callable[[], list[Row]]) -> None:
        """A short job can end before it has been followed at all."""
        self._seen_step = max(self._seen_step, summary["resumed_from_step"])
        if self._observers.callbacks or self._observers.progress:
            self._hear(history())
        steps, bar = summary["steps"], self._bar
        if bar is not None and steps < bar.total:
            # A notebook paints an unfinished bar red, as for a failure.
            began = bar.start_t
            bar.reset(steps)
            bar.start_t = began
        label = "stopped" if steps < summary["total_steps"] else "done"
        self._draw(label, steps, steps, summary["train_loss"])
        if self._bar is not None:
            self._bar.close()

    def _hear(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if row["step"] <= self._seen_step:
                continue
            self._seen_step = int(row["step"])
            # The loss and one metric, so that a terminal has room for the bar.
            self._scores = dict([it for it in row.items() if it[0].startswith("eval_")][:2])
            if not self.wants_stop:
                answers = [callback(dict(row)) for callback in self._observers.callbacks]
                self.wants_stop = any(map(_is_true, answers))

    def _draw(self, label: str, steps: int, total: int, loss: float) -> None:
        if not self._observers.progress or steps == 0:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = self.enter_context(
                tqdm(total=total, initial=steps, bar_format=_BAR, dynamic_ncols=True, miniters=0)
            )
        self._bar.set_description(label, refresh=False)
        self._bar.set_postfix({"loss": loss, **self._scores}, refresh=False)
        self._bar.update(steps - self._bar.n)
