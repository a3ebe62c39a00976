"""Runs the command `lockstep`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lockstep._api import Error
from lockstep._generator_lock import released
from lockstep._nvidia import with_nvidia_wheels

PathLike = str | os.PathLike[str]

BUNDLED = Path(__file__).parent / "_program/bin/lockstep"
# For a run to save its state, once it is interrupted.
_SAVE_TIMEOUT = 120
# Refusals that a caller can act on. Other failures are told apart only by the exit code.
_REFUSALS = ("ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED")


def as_json(value: Any) -> str:
    """JSON is YAML too. It takes paths, and NumPy's and PyTorch's numbers."""

    def plain(it: Any) -> Any:
        if hasattr(it, "tolist"):
            return it.tolist()
        if isinstance(it, os.PathLike):
            return os.fspath(it)
        raise Error(
            "INVALID_ARGUMENT",
            f"a job's settings cannot hold a value of the type {type(it).__name__}",
        )

    return json.dumps(value, default=plain, ensure_ascii=False)


def write_job(file: Path, job: Mapping[str, Any]) -> Path:
    file.write_text(as_json(dict(job)), "utf-8")
    return file


def as_settings(settings: Mapping[str, Any] | None) -> list[str]:
    return [f"{key}={as_json(value)}" for key, value in (settings or {}).items()]


def set_flags(settings: Mapping[str, Any] | None) -> list[str]:
    return [f"--set={it}" for it in as_settings(settings)]


def is_in_s3(path: object) -> bool:
    return isinstance(path, str) and path.startswith("s3://")


def local_path(path: PathLike, name: str) -> Path:
    """Refuses an s3:// URL, also one that Path has already mangled."""
    if Path(path).parts[:1] == ("s3:",):
        raise Error(
            "INVALID_ARGUMENT",
            f"{name}: must be on this machine; from Python, only a job's data and weights can be "
            "in S3, each given as a string. The `lockstep` command takes a run in S3 too.",
        )
    return Path(path)


def job_arguments(job: PathLike | Mapping[str, Any], scratch: Path) -> list[str]:
    """A mapping becomes settings, whose paths are relative to the current folder."""
    if isinstance(job, Mapping):
        return [str(write_job(scratch / "job.json", {})), *set_flags(job)]
    with local_path(job, "job").open("rb"):
        return [str(Path(job).absolute())]


def find_program() -> str | None:
    if BUNDLED.exists():
        return str(BUNDLED)
    found = shutil.which("lockstep") if sys.platform == "linux" else None
    if found is None:
        return None
    with open(found, "rb") as file:
        # The client's own wheel installs a command of that name too.
        return None if b"lockstep.__main__" in file.read(4096) else found


def lacks_program(what: str) -> Error:
    return Error(
        "UNIMPLEMENTED",
        f"{what} needs the program `lockstep`, and this package is only the client; "
        "install the Linux wheel, or put the program on PATH",
    )


def require_program(what: str) -> str:
    if program := find_program():
        return program
    raise lacks_program(what)


def show_all(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def show_warnings(line: str) -> None:
    if "warning: " in line:
        show_all(line)


class Process:
    """A child that prints one JSON value. Leaving the `with` stops it.

    Its input ends only when this process does. A thread gives `show` each line of its messages.
    """

    def __init__(
        self,
        command: Sequence[PathLike],
        environment: Mapping[str, str],
        show: Callable[[str], None] = show_warnings,
        own_session: bool = False,
    ) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=environment,
            start_new_session=own_session,
        )
        self._last_words = ""
        self._reader = threading.Thread(target=self._read, args=(show,), daemon=True)
        self._reader.start()

    def _read(self, show: Callable[[str], None]) -> None:
        assert self._child.stderr is not None
        with self._child.stderr as lines:
            for line in filter(None, map(str.rstrip, lines)):
                self._last_words = line
                # The child must not block because our own output has gone.
                with suppress(OSError, ValueError):
                    show(line)

    def ends_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)
        return self._child.poll() is not None

    @released()
    def result(self, states: Sequence[str] = ()) -> Any:
        """Waits for the end. A summary whose state is among `states` is no failure."""
        code = self._child.wait()
        self._reader.join(10)
        self._output.seek(0)
        result = json.loads(self._output.read() or "null")
        fields = result if isinstance(result, dict) else {}
        if code == 0 or (code == 1 and fields.get("state") in states):
            return result
        cause = fields.get("error") or self._last_words
        if fields.get("code") in _REFUSALS:
            raise Error(fields["code"], cause)
        raise Error("INVALID_ARGUMENT" if code == 2 else "ABORTED", cause)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *cause: object) -> None:
        assert self._child.stdin is not None
        with self._output, self._child.stdin:
            try:
                # A terminal sends it Ctrl-C too, and a second one would stop it from saving.
                self._child.terminate()
                self.ends_within(_SAVE_TIMEOUT)
            finally:
                self._child.kill()
                self._child.wait()
        self._reader.join(10)


def start(
    command: str,
    *arguments: PathLike,
    variables: Mapping[str, str] | None = None,
    show: Callable[[str], None] = show_warnings,
) -> Process:
    program = require_program(f"`{command}`")
    # The wheel's program tokenises text with the libraries that came with it.
    python = {"LOCKSTEP_PYTHON": sys.executable} if program == str(BUNDLED) else {}
    environment = with_nvidia_wheels({**python, **os.environ, **(variables or {})})
    return Process([program, command, "--json", *arguments], environment, show)


def run(
    command: str,
    *arguments: PathLike,
    variables: Mapping[str, str] | None = None,
    show: Callable[[str], None] = show_warnings,
    states: Sequence[str] = (),
) -> Any:
    """Returns what the command prints with --json."""
    with start(command, *arguments, variables=variables, show=show) as process:
        return process.result(states)
