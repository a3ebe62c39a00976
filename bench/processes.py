"""Looks at running processes."""

import re
import subprocess
from pathlib import Path


def children(pid: int) -> list[int]:
    listed = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True)
    return [int(word) for word in listed.stdout.split()]


def peak_bytes(pid: int) -> int:
    """The sum of the peak resident sizes of a process and all below it."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(kibibytes) + sum(map(peak_bytes, children(pid)))


def processor_seconds(pid: int) -> float:
    """Of the threads that a process has now."""
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9
