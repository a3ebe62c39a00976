"""Measures recovery from a killed worker, and what the looser ways of syncing cost and gain."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from bench.processes import children
from bench.table import LOCKSTEP, print_table

MODES = {
    "sync": "sync=parameter_server",
    "async": "sync.mode=async",
    "staleness 4": "sync.staleness=4",
    "fp16": "sync.compression=fp16",
    "bf16": "sync.compression=bf16",
    "top_k": "sync.compression=top_k",
}


class Run:
    """`lockstep train` on two workers of one thread."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout and process.stderr
        self.pid, self.output, self.lines = process.pid, process.stdout, process.stderr

    def wait_for(self, start: str) -> None:
        if not any(line.startswith(start) for line in self.lines):
            sys.exit(f"the run ended without {start!r}")

    def workers(self) -> list[int]:
        found = children(self.pid)
        return [pid for pid in found if b"\0worker\0" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    def summary(self) -> Any:
        self.lines.read()
        return json.load(self.output)


@contextmanager
def train(model: str, *settings: str) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as out:
        command = [LOCKSTEP, "train", f"examples/mnist_{model}.yaml", "--out", out, "--json"]
        command += ["--workers=2", "--threads=1", "--set=device=cpu"]
        command += [f"--set={setting}" for setting in settings]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
            try:
                yield Run(process)
            finally:
                process.terminate()
                process.communicate(timeout=60)


def seconds_to_recover(model: str, kind: str) -> float:
    """From the kill of the worker at which the others meet, until the user sees a new step."""
    with train(model, f"sync={kind}", "log.every_steps=1") as run:
        run.wait_for("step 30/")
        victim = min(run.workers(), key=str)
        start = time.perf_counter()
        os.kill(victim, signal.SIGKILL)
        run.wait_for("interrupted")
        # The survivor's earlier steps were never shown, as it did not speak for the job.
        run.wait_for("step ")
        return time.perf_counter() - start


def rate_with_a_slow_worker(setting: str) -> float:
    """One trainer is stopped for three quarters of the time."""
    done = threading.Event()

    def throttle(pid: int) -> None:
        while not done.is_set():
            for how, seconds in ((signal.SIGSTOP, 0.03), (signal.SIGCONT, 0.01)):
                os.kill(pid, how)
                time.sleep(seconds)

    with train("lenet_bn", setting, "epochs=2", "log.every_steps=900") as run:
        run.wait_for("started")
        throttler = threading.Thread(target=throttle, args=children(run.workers()[1]))
        throttler.start()
        run.wait_for("step 1,8")
        done.set()
        throttler.join()
        return float(run.summary()["samples_per_second"])


def main() -> None:
    parts = ("recovery", "slow", "accuracy")
    parser = argparse.ArgumentParser(prog="./dev bench sync", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="default: all")
    wanted = parser.parse_args().parts or parts
    subprocess.run([LOCKSTEP, "dataset", "mnist"], check=True, stdout=subprocess.DEVNULL)

    if "recovery" in wanted:
        rows = [["model", "sync", "median", "longest of 5"]]
        for model in ("mlp", "lenet_bn", "convnet"):
            for kind in ("allreduce", "parameter_server"):
                times = [seconds_to_recover(model, kind) for _ in range(5)]
                rows.append([model, kind, f"{median(times):.2f} s", f"{max(times):.2f} s"])
        print_table("From killing one of two workers to the next step", rows)
    if "slow" in wanted:
        rows = [["mode", "samples/s"]]
        for mode in ("sync", "staleness 4", "async"):
            rows.append([mode, f"{rate_with_a_slow_worker(MODES[mode]):,.0f}"])
        print_table("lenet_bn with one of two workers at a quarter of its speed", rows)
    if "accuracy" in wanted:
        rows = [["mode", "validation accuracy"]]
        for mode, setting in MODES.items():
            with train("lenet_bn", setting) as run:
                rows.append([mode, f"{run.summary()['eval']['top1']:.2%}"])
        print_table("lenet_bn in full", rows)


if __name__ == "__main__":
    main()
