"""Measures lockstep beside PyTorch on the example jobs. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

LOCKSTEP = "bazel-bin/cli/lockstep"
TARGETS = {"mlp": 1.2, "lenet_bn": 2.0, "convnet": 1.5}
# glibc otherwise hands large tensors back to the kernel, and PyTorch faults them in at every step.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 34), "MALLOC_MMAP_MAX_": "0"}


@dataclass(frozen=True)
class Workload:
    job_file: str
    # None if MNIST cannot be had.
    data_folder: str | None
    threads: int

    def command(self, out: str, *settings: str) -> list[str]:
        dataset = "mnist" if self.data_folder else "generated_digits"
        fixed = (f"data.dataset={dataset}", "device=cpu", "eval.max_batches=1")
        flags = [word for setting in fixed + settings for word in ("--set", setting)]
        return [LOCKSTEP, "train", self.job_file, f"--threads={self.threads}", "--out", out, *flags]

    def samples_per_second(self, steps: int) -> float:
        with tempfile.TemporaryDirectory() as out:
            command = [*self.command(out, f"max_steps={steps}", "epochs=1000"), "--json"]
            result = subprocess.run(command, capture_output=True, text=True, timeout=600)
        if result.returncode != 0:
            sys.exit(result.stderr)
        return float(json.loads(result.stdout)["samples_per_second"])

    def seconds_to_first_step(self) -> float:
        """From starting the command until it prints that its first step is done."""
        with tempfile.TemporaryDirectory() as out:
            command = self.command(out, "max_steps=1", "log.every_steps=1")
            start = time.perf_counter()
            with subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            ) as process:
                assert process.stderr
                stamps = [time.perf_counter() for line in process.stderr if "step 1/" in line]
        return stamps[0] - start


class Peer:
    """The PyTorch process. It sleeps while lockstep has its turn."""

    def __init__(self, workload: Workload) -> None:
        command = [sys.executable, "-m", "bench.peer", workload.job_file, str(workload.threads)]
        self.process = subprocess.Popen(
            command + ([workload.data_folder] if workload.data_folder else []),
            env=os.environ | KEEP_FREED_MEMORY,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.variants = self._answer().split()

    def _answer(self) -> str:
        assert self.process.stdout
        return str(self.process.stdout.readline()) or sys.exit("the PyTorch peer failed")

    def samples_per_second(self, variant: str, seconds: float) -> float:
        print(variant, seconds, file=self.process.stdin, flush=True)
        return float(self._answer())

    def close(self) -> None:
        self.process.communicate(timeout=60)


def compare(name: str, workload: Workload, rounds: int, seconds: float) -> list[str]:
    print(f"{name}: warming PyTorch up", file=sys.stderr)
    peer = Peer(workload)
    steps = max(20, int(workload.samples_per_second(30) * seconds / 64))
    ours: list[float] = []
    theirs: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        ours.append(workload.samples_per_second(steps))
        for variant in peer.variants:
            theirs[variant].append(peer.samples_per_second(variant, seconds))
    peer.close()
    medians = {variant: median(rates) for variant, rates in theirs.items()}
    print(f"{name}:", *(f"{key} {rate:,.0f}/s " for key, rate in medians.items()), file=sys.stderr)

    best = max(medians, key=medians.__getitem__)
    ratio = median(ours) / medians[best]
    by_round = [a / b for a, b in zip(ours, theirs[best], strict=True)]
    return [
        name,
        f"{median(ours):,.0f}",
        f"{medians[best]:,.0f} ({best})",
        f"{ratio:.2f}x",
        f"{min(by_round):.2f} to {max(by_round):.2f}",
        f"{TARGETS[name]}x {'met' if ratio >= TARGETS[name] else 'MISSED'}",
        f"{median(workload.seconds_to_first_step() for _ in range(rounds)):.2f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("models", nargs="*", choices=TARGETS, help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    parser.add_argument("--seconds", type=float, default=2, help="length of a turn")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    found = subprocess.run([LOCKSTEP, "dataset", "mnist"], stdout=subprocess.PIPE, text=True)
    folder = found.stdout.strip() or None
    rows = [["model", "lockstep", "best PyTorch", "ratio", "by round", "target", "first step"]]
    for name in options.models or TARGETS:
        workload = Workload(f"examples/mnist_{name}.yaml", folder, options.threads)
        rows.append(compare(name, workload, options.rounds, options.seconds))

    print(
        f"\nSamples a second on {'MNIST' if folder else 'generated data'}: one worker, "
        f"{options.threads} threads, medians of {options.rounds} alternating turns\n"
    )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


if __name__ == "__main__":
    main()
