"""Reads the manual, and runs its commands as a reader would."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.harness import ROOT, wait_until

PAGES = [ROOT / "README.md", ROOT / "python/README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / ("README.md" if name == "README" else f"docs/{name}.md")).read_text()


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def first_column(text, heading):
    """The code in the first column of the table whose first cell is `heading`."""
    table = text.split(f"\n| {heading} |")[1].split("\n\n")[0]
    cells = (re.split(r"(?<!\\)\|", row)[1] for row in table.splitlines()[2:])
    return [code for cell in cells for code in re.findall(r"`(.*?)`", cell)]


class Reader:
    """Has a checkout's files in the current folder, and `lockstep` on the path."""

    def __init__(self, start, via=()):
        self.start, self.via = start, via
        for name in ("examples", "bazel-bin"):
            if not Path(name).is_symlink():
                Path(name).symlink_to(ROOT / name)
        self.variables = os.environ | {"PATH": f"{ROOT}/bazel-bin/cli:{os.environ['PATH']}"}
        if via:
            # The default port is safe to use in a network of our own.
            del self.variables["LOCKSTEP_COORDINATOR"]
        self.services = []
        self.stderr = ""

    def type(self, block):
        """Returns the commands' standard output. Each service gets a terminal of its own."""
        printed = ""
        for line in filter(None, block.replace("\\\n", "").splitlines()):
            if line.startswith("export "):
                self.variables |= dict(it.split("=", 1) for it in shlex.split(line)[1:])
            elif re.match(r"(\w+=\S+ )*lockstep (coordinator|worker) ", line):
                self._serve(line)
            else:
                printed += self.run(line)
        return printed

    def run(self, line, stdin=None):
        done = subprocess.run(
            [*self.via, "bash", "-c", line],
            env=self.variables,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, f"{line}\n{done.stderr}"
        self.stderr += done.stderr
        return done.stdout

    def _serve(self, line):
        descriptor, log = tempfile.mkstemp(prefix="terminal-", dir=".")
        command = (*self.via, "bash", "-c", f"exec env {line}")
        self.services.append(self.start(*command, env=self.variables, stderr=descriptor))
        os.close(descriptor)

        def is_ready():
            printed = Path(log).read_text()
            assert self.services[-1].poll() is None, printed
            return ("joined" if "lockstep worker" in line else "listening on") in printed

        wait_until(is_ready)

    def close_terminals(self):
        for service in reversed(self.services):
            with contextlib.suppress(ProcessLookupError):
                service.send_signal(signal.SIGINT)
            assert service.wait(timeout=60) == 0
