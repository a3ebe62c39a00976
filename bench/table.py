"""What the benchmarks have in common."""

import os
import subprocess
import tempfile

LOCKSTEP = "bazel-bin/cli/lockstep"

# Keeps the benchmarks' runs out of the user's own record.
_STATE = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = _STATE.name


def peak_gflops(threads: int, kind: str = "fp32") -> float:
    return float(subprocess.check_output(["bazel-bin/bench/peak", str(threads), kind], timeout=60))


def verdict(target: str, met: bool) -> str:
    return f"{target} {'met' if met else 'MISSED'}"


def print_table(title: str, rows: list[list[str]]) -> None:
    print(f"\n{title}\n")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)
