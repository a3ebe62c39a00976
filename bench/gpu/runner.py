"""Runs stages of cases, each case in processes of its own, and records how each one ends."""

import contextlib
import json
import math
import os
import signal
import subprocess
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

Command = Sequence[str | Path]
# What a case's processes have printed as lines of JSON.
Records = list[dict[str, Any]]

# Of one case's output, half from its start and half from its end.
_LOGGED = 200_000


class CaseError(Exception):
    def __init__(self, message: str, state: str = "failed") -> None:
        super().__init__(message)
        self.state = state


@dataclass
class Result:
    stage: str
    case: str
    # "passed", "failed", "crashed", "timed out", "skipped" or "interrupted".
    state: str = "passed"
    seconds: float = 0
    detail: str = ""
    records: Records = field(default_factory=list)


@dataclass(frozen=True)
class Case:
    name: str
    # They run one after the other, until one fails.
    commands: Sequence[Command]
    # Describes a good result from the records and the output, or raises CaseError.
    judge: Callable[[Records, str], str] = lambda records, output: ""
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    name: str
    purpose: str
    seconds: float
    cases: Callable[[], Sequence[Case]]
    at_once: int = 1


def _line(result: Result) -> str:
    head = f"{result.state:<10}{result.seconds:6.1f} s  {result.stage}/{result.case}"
    return "\n      ".join([head, *result.detail.splitlines()]) + "\n"


class Report:
    """Three files that grow as the results come. A run adds to those of an earlier one."""

    def __init__(self, folder: Path, history: Path, tags: Mapping[str, str]) -> None:
        """Each line of results.jsonl also has the tags, and is also added to `history`."""
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._history, self._tags = folder, history, tags
        self._lock = threading.Lock()
        self._results: list[Result] = []

    def say(self, text: str) -> None:
        self._append(self._folder / "summary.txt", text)
        with contextlib.suppress(BrokenPipeError):
            print(text, end="", flush=True)

    def add(self, result: Result, output: str) -> None:
        if len(output) > _LOGGED:
            output = f"{output[: _LOGGED // 2]}\n[...]\n{output[-_LOGGED // 2 :]}"
        with self._lock:
            self._results.append(result)
            for file in (self._folder / "results.jsonl", self._history):
                self._append(file, json.dumps({**self._tags, **asdict(result)}) + "\n")
            title = f"==== {result.stage}/{result.case}: {result.state}"
            self._append(self._folder / "log.txt", f"{title}\n{output}\n")
            self.say(_line(result))

    def conclude(self) -> bool:
        """Whether all has passed."""
        self.say("\nSummary\n")
        for stage in dict.fromkeys(it.stage for it in self._results):
            states = Counter(it.state for it in self._results if it.stage == stage)
            self.say(f"  {stage:<16}{', '.join(f'{n} {it}' for it, n in states.items())}\n")
        bad = [it for it in self._results if it.state != "passed"]
        for result in bad:
            self.say(f"  {result.state}: {result.stage}/{result.case}\n")
        good = len(self._results) - len(bad)
        self.say(f"{good} of {len(self._results)} cases passed; see {self._folder}/log.txt\n")
        return not bad

    @staticmethod
    def _append(file: Path, text: str) -> None:
        with file.open("a", encoding="utf-8") as stream:
            stream.write(text)


def records_in(output: str) -> Records:
    records = []
    for line in output.splitlines():
        if line.startswith('{"'):
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
    return records


class Runner:
    def __init__(self, report: Report, environment: Mapping[str, str]) -> None:
        self._report, self._environment = report, environment
        self._stopped = False

    def run(self, stages: Sequence[Stage]) -> bool:
        """Whether all has passed. SIGINT and SIGTERM end it early, with its summary."""

        def stop(*_: object) -> None:
            self._stopped = True

        before = {it: signal.signal(it, stop) for it in (signal.SIGINT, signal.SIGTERM)}
        try:
            for stage in stages:
                self._run_stage(stage)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        return self._report.conclude()

    def _run_stage(self, stage: Stage) -> None:
        if self._stopped:
            self._report.add(Result(stage.name, "all", "interrupted"), "")
            return
        self._report.say(f"\n{stage.name}: {stage.purpose}\n")
        deadline = time.monotonic() + stage.seconds
        try:
            cases = stage.cases()
            if not cases:
                raise CaseError("it has no cases")
        except Exception as error:
            failure = Result(stage.name, "preparation", "failed", detail=str(error))
            self._report.add(failure, traceback.format_exc())
            return
        # Each later round keeps half of an even share, so cases that hang cannot take all the time.
        kept = (deadline - time.monotonic()) / math.ceil(len(cases) / stage.at_once) / 2
        with ThreadPoolExecutor(stage.at_once) as pool:
            running = [
                pool.submit(
                    self._run_case,
                    stage.name,
                    case,
                    deadline - kept * ((len(cases) - 1 - index) // stage.at_once),
                )
                for index, case in enumerate(cases)
            ]
            # Only this thread runs handlers, and a signal that another receives does not wake it.
            while wait(running, timeout=0.05).not_done:
                pass
        for future in running:
            future.result()

    def _run_case(self, stage: str, case: Case, deadline: float) -> None:
        start, result = time.monotonic(), Result(stage, case.name)
        with tempfile.TemporaryFile() as stream:
            try:
                for command in case.commands:
                    self._run_command(command, case.variables, stream, deadline)
            except CaseError as error:
                result.state, result.detail = error.state, str(error)
            stream.seek(0)
            output = stream.read().decode(errors="replace")
        result.seconds, result.records = time.monotonic() - start, records_in(output)
        if result.state != "passed":
            said = [it[:400] for it in output.splitlines() if it.strip()]
            result.detail = "\n".join([result.detail, *said[-8:]])
        else:
            try:
                result.detail = case.judge(result.records, output)
            except CaseError as error:
                result.state, result.detail = error.state, str(error)
            except Exception as error:
                result.state, result.detail = "failed", f"its results make no sense: {error!r}"
        self._report.add(result, output)

    def _run_command(
        self, command: Command, variables: Mapping[str, str], output: IO[bytes], deadline: float
    ) -> None:
        if self._stopped:
            raise CaseError("it was not started", "interrupted")
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**self._environment, **variables},
                process_group=0,
            )
        except OSError as error:
            raise CaseError(str(error)) from error
        try:
            while process.poll() is None:
                if self._stopped:
                    raise CaseError("it was stopped", "interrupted")
                if time.monotonic() > deadline:
                    raise CaseError("its part of the stage's time is over", "timed out")
                time.sleep(0.02)
        finally:
            # With whatever it has started, which may hold the GPU.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            # A process that is stuck in the driver may never end.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
        if process.returncode < 0:
            raise CaseError(signal.strsignal(-process.returncode) or "a signal", "crashed")
        if process.returncode > 0:
            raise CaseError(f"it exited with {process.returncode}")
