"""Runs clang-tidy on every C++ source that Bazel compiles, and remembers what has passed.

Most of its time goes on headers, so a package's sources are checked as one text where they can be.

usage: tidy.py ACTIONS.json CACHE LLVM-BIN [COMPILER-FLAG...], in Bazel's execution root
"""

import bisect
import hashlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

CONFIG = Path(".clang-tidy")
ANONYMOUS_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.M | re.S)
DECLARATION = re.compile(r"^(?:struct|class) (\w+)|^(?!namespace)\w[^(=\n]*? (\w+)(?:\(| =)", re.M)


@dataclass
class Batch:
    """Sources of one package, no two of which have a private name in common."""

    sources: list[Path] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)


def private_names(source: Path) -> set[str]:
    private = "".join(ANONYMOUS_NAMESPACE.findall(source.read_text()))
    return {"".join(groups) for groups in DECLARATION.findall(private)}


def compiled_sources(actions_file: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each of ours, with those of GCC's flags that say what text it sees."""
    for action in json.loads(actions_file.read_text())["actions"]:
        pairs = list(itertools.pairwise(action["arguments"]))
        source = Path(dict(pairs)["-c"])
        flags = [flag + value for flag, value in pairs if flag in ("-iquote", "-isystem")]
        flags += [flag for flag, _ in pairs if re.match("-D(?!_|NDEBUG)", flag)]
        members = [source]
        if source.name.endswith(".unity.cc"):
            members = list(map(Path, re.findall('"(.*)"', source.read_text())))
        # A generated member of a unity source is named without its folder of outputs.
        yield from ((it, flags) for it in members if it.exists() and it.parts[0] != "bazel-out")


def package_of(source: Path) -> Path:
    return next(folder for folder in source.parents if (folder / "BUILD").exists())


def in_batches(sources: dict[Path, list[str]]) -> list[Batch]:
    batches: list[Batch] = []
    for source, flags in sorted(sources.items()):
        names = private_names(source)
        fitting = [b for b in batches if package_of(b.sources[0]) == package_of(source)]
        fitting = [b for b in fitting if b.names.isdisjoint(names)]
        if not fitting:
            batches.append(Batch())
        batch = fitting[0] if fitting else batches[-1]
        batch.sources.append(source)
        batch.flags.update(flags)
        batch.names.update(names)
    for batch in batches:
        # Kernels are specialisations, which must come before the code that visits them.
        batch.sources.sort(key=lambda source: "ops/defs/all.h" in source.read_text())
    return sorted(batches, key=lambda batch: -len(batch.sources))


class Joined:
    """Sources as one text. To include them would hide them from checks of the main file only."""

    def __init__(self, sources: list[Path]) -> None:
        self._sources = sources
        # A definition also makes the check for repeated includes start afresh.
        parts = [
            f"#define main Main{i}\n{it.read_text()}#undef main\n" for i, it in enumerate(sources)
        ]
        self._starts = list(itertools.accumulate((part.count("\n") for part in parts), initial=1))
        self.text = "".join(parts)

    def place_of(self, line: int) -> str:
        index = bisect.bisect(self._starts, line) - 1
        return f"{self._sources[index]}:{line - self._starts[index]}"


@dataclass
class Linter:
    cache: Path
    llvm: Path
    flags: list[str]

    def faults(self, batch: Batch) -> str:
        flags = [*self.flags, *sorted(batch.flags)]
        together = self._check(batch.sources, flags)
        if "[clang-diagnostic-error]" not in together or len(batch.sources) == 1:
            return together
        clash = next(line for line in together.splitlines() if "error:" in line)
        print(f"tidy.py: checking sources one by one, since as one text: {clash}", file=sys.stderr)
        return "".join(self._check([source], flags) for source in batch.sources)

    def _check(self, sources: list[Path], flags: list[str]) -> str:
        joined = Joined(sources)
        expand = [str(self.llvm / "clang-22"), "-E", "-frewrite-includes", *flags, "-xc++", "-"]
        whole = subprocess.run(expand, input=joined.text.encode(), capture_output=True)
        method = f"{expand} {CONFIG.read_text()}".encode()
        passed = self.cache / hashlib.sha256(method + whole.stdout).hexdigest()
        if whole.returncode == 0 and passed.exists():
            return ""
        with tempfile.NamedTemporaryFile("w", suffix=".cc") as file:
            file.write(joined.text)
            file.flush()
            command = [
                str(self.llvm / "clang-tidy"),
                "--quiet",
                f"--config-file={CONFIG}",
                file.name,
            ]
            done = subprocess.run([*command, "--", *flags], capture_output=True, text=True)
        if done.returncode == 0:
            passed.touch()
            return ""
        report = done.stdout or f"clang-tidy failed on {sources[0].parent}:\n{done.stderr}"
        return re.sub(
            re.escape(file.name) + r":(\d+)", lambda it: joined.place_of(int(it[1])), report
        )


def main() -> int:
    actions_file, cache, llvm = map(Path, sys.argv[1:4])
    cache.mkdir(parents=True, exist_ok=True)
    batches = in_batches(dict(compiled_sources(actions_file)))
    failed = not batches
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for report in filter(None, pool.map(Linter(cache, llvm, sys.argv[4:]).faults, batches)):
            print(report, file=sys.stderr, flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
