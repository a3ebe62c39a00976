"""Measures lockstep beside PyTorch on the example jobs. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from statistics import median

from bench.peer_process import Peer
from bench.race import race
from bench.table import LOCKSTEP, print_table

MODELS = ("mlp", "lenet_bn", "convnet")


@dataclass(frozen=True)
class Layout:
    name: str
    flags: tuple[str, ...]
    targets: dict[str, float]


# By the number of workers, which is also the peer's number of ranks.
LAYOUTS = {
    1: [Layout("one worker", (), {"mlp": 1.2, "lenet_bn": 2.0, "convnet": 1.5})],
    2: [
        Layout("allreduce", (), {"mlp": 2.0, "lenet_bn": 2.0, "convnet": 1.3}),
        Layout("parameter server", ("--servers=1",), {"lenet_bn": 1.5, "convnet": 1.0}),
    ],
}


@dataclass(frozen=True)
class Workload:
    job_file: str
    # None if MNIST cannot be had.
    data_folder: str | None
    workers: int
    threads: int

    def command(self, layout: Layout, out: str, *settings: str) -> list[str]:
        dataset = "mnist" if self.data_folder else "generated_digits"
        fixed = (f"data.dataset={dataset}", "device=cpu", "eval.max_batches=1")
        flags = [f"--workers={self.workers}", f"--threads={self.threads}", *layout.flags]
        flags += [f"--set={setting}" for setting in fixed + settings]
        return [LOCKSTEP, "train", self.job_file, "--out", out, *flags]

    def samples_per_second(self, layout: Layout, steps: int) -> float:
        with tempfile.TemporaryDirectory() as out:
            command = [*self.command(layout, out, f"max_steps={steps}", "epochs=1000"), "--json"]
            result = subprocess.run(command, capture_output=True, text=True, timeout=600)
        if result.returncode != 0:
            sys.exit(result.stderr)
        return float(json.loads(result.stdout)["samples_per_second"])

    def seconds_to_first_step(self, layout: Layout) -> float:
        """From starting the command until it prints that its first step is done."""
        with tempfile.TemporaryDirectory() as out:
            command = self.command(layout, out, "max_steps=1", "log.every_steps=1")
            start = time.perf_counter()
            with subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            ) as process:
                assert process.stderr
                stamps = [time.perf_counter() for line in process.stderr if "step 1/" in line]
        return stamps[0] - start


def compare(name: str, workload: Workload, rounds: int, seconds: float) -> list[list[str]]:
    print(f"{name}: warming PyTorch up", file=sys.stderr)
    data = [workload.data_folder] if workload.data_folder else []
    peer = Peer(["bench.peer", workload.job_file, str(workload.threads), *data], workload.workers)
    layouts = LAYOUTS[workload.workers]
    steps = [max(20, int(workload.samples_per_second(it, 30) * seconds / 64)) for it in layouts]
    set_ups = [partial(workload.samples_per_second, *it) for it in zip(layouts, steps, strict=True)]
    return [
        [
            name,
            layout.name,
            *result.cells(layout.targets.get(name), digits=0),
            f"{median(workload.seconds_to_first_step(layout) for _ in range(rounds)):.2f} s",
        ]
        for layout, result in zip(layouts, race(set_ups, peer, rounds, seconds), strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("models", nargs="*", choices=MODELS, help="default: all")
    parser.add_argument("--workers", type=int, choices=LAYOUTS, help="default: both")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    parser.add_argument("--seconds", type=float, default=2, help="length of a turn")
    parser.add_argument(
        "--threads", type=int, default=len(os.sched_getaffinity(0)), help="of all workers together"
    )
    options = parser.parse_args()

    found = subprocess.run([LOCKSTEP, "dataset", "mnist"], stdout=subprocess.PIPE, text=True)
    folder = found.stdout.strip() or None
    rows = [["model", "", "lockstep", "best PyTorch", "ratio", "by round", "target", "first step"]]
    for workers in [options.workers] if options.workers else LAYOUTS:
        for name in options.models or MODELS:
            threads = max(1, options.threads // workers)
            workload = Workload(f"examples/mnist_{name}.yaml", folder, workers, threads)
            rows += compare(name, workload, options.rounds, options.seconds)

    print_table(
        f"Samples a second on {'MNIST' if folder else 'generated data'} with {options.threads} "
        f"threads in all, medians of {options.rounds} alternating turns.\n"
        "Allreduce and parameter server have 2 workers, beside 2 ranks of DDP on Gloo.",
        rows,
    )


if __name__ == "__main__":
    main()
