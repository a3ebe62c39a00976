"""Runs the command `lockstep`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lockstep._api import Error

BUNDLED = Path(__file__).parent / "_program/bin/lockstep"
# A line of progress counts epochs, and perhaps then steps.
_PROGRESS = re.compile(r"epoch (?:\S+  (?=\d))?([\d,]+)/([\d,]+)")
_BAR_WIDTH = 24
# For a run to save its state, once it is interrupted.
_PATIENCE = 120


def as_json(value: Any) -> str:
    """JSON is YAML too. It takes paths, and NumPy's and PyTorch's numbers."""

    def plain(it: Any) -> Any:
        return it.tolist() if hasattr(it, "tolist") else os.fspath(it)

    return json.dumps(value, default=plain, ensure_ascii=False)


def write_job(file: Path, job: Mapping[str, Any]) -> Path:
    file.write_text(as_json(dict(job)), "utf-8")
    return file


def _show(lines: Iterable[str], progress: bool) -> str:
    """Draws the progress as one bar, which a notebook can show too. Returns the last other line."""
    last, drawn = "", 0
    for line in map(str.rstrip, lines):
        if found := _PROGRESS.match(line):
            done, total = (int(number.replace(",", "")) for number in found.groups())
            filled = _BAR_WIDTH * done // max(total, 1)
            text = f"[{'#' * filled:{_BAR_WIDTH}}] {line}"
            if progress:
                print(f"\r{text:{drawn}}", end="", file=sys.stderr, flush=True)
                drawn = len(text)
            continue
        last = line
        if progress or "warning: " in line:
            print(f"\r{line:{drawn}}" if drawn else line, file=sys.stderr, flush=True)
            drawn = 0
    if drawn:
        print(file=sys.stderr)
    return last


def find_program() -> str | None:
    if BUNDLED.exists():
        return str(BUNDLED)
    found = shutil.which("lockstep") if sys.platform == "linux" else None
    if found is None:
        return None
    with open(found, "rb") as file:
        # The client's own wheel installs a command of that name too.
        return None if b"lockstep.__main__" in file.read(4096) else found


def run(
    *arguments: str | Path,
    progress: bool = False,
    variables: Mapping[str, str] | None = None,
    as_text: bool = False,
) -> Any:
    """Returns what the command prints with --json, or `as_text` without.

    Its input ends only when this process does.
    """
    program = find_program()
    if program is None:
        raise Error("UNIMPLEMENTED", "this needs the program `lockstep`, which the Linux wheel has")
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            [program, *arguments, *["--json"] * (not as_text)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env={**os.environ, **(variables or {})},
        ) as process,
    ):
        try:
            last_words = _show(process.stderr or (), progress)
        except BaseException:
            # A terminal sends it Ctrl-C too, and a second one would stop it from saving.
            process.terminate()
            try:
                process.communicate(timeout=_PATIENCE)
            finally:
                process.kill()
            raise
        code = process.wait()
        output.seek(0)
        result = output.read().decode() if as_text else json.loads(output.read() or "null")
    if code != 0:
        cause = result.get("error") if isinstance(result, dict) else ""
        raise Error("INVALID_ARGUMENT" if code == 2 else "ABORTED", cause or last_words)
    return result
