"""Measures random convolutions and linear layers beside PyTorch. Run it on an idle machine."""

import argparse
import math
import os
import random
import subprocess
from dataclasses import astuple, dataclass
from functools import partial
from statistics import geometric_mean

from bench.peer_process import Peer
from bench.race import race
from bench.table import peak_gflops, print_table, verdict

MEAN_TARGET, LEAST_TARGET = 1.3, 0.9


@dataclass(frozen=True)
class Linear:
    samples: int
    inputs: int
    outputs: int

    def flops(self) -> int:
        return 2 * self.samples * self.inputs * self.outputs

    def __str__(self) -> str:
        return f"{self.inputs} to {self.outputs}, {self.samples} rows"


@dataclass(frozen=True)
class Convolution:
    samples: int
    side: int
    inputs: int
    outputs: int
    kernel: int
    stride: int

    def flops(self) -> int:
        taps_along = math.ceil(self.side / self.stride) * self.kernel
        return 2 * self.samples * taps_along * taps_along * self.inputs * self.outputs

    def __str__(self) -> str:
        window = f"{self.kernel}x{self.kernel}/{self.stride}"
        return (
            f"{self.inputs} to {self.outputs}, {window} on {self.samples}x{self.side}x{self.side}"
        )


def draw(seed: int, count: int) -> list[Linear | Convolution]:
    """Two convolutions to each linear layer, of 0.05 to 10 GFLOP forward."""
    source = random.Random(seed)

    def between(low: int, high: int) -> int:
        return round(low * math.pow(high / low, source.random()))

    def one(linear: bool) -> Linear | Convolution:
        # Half have the round widths that libraries are tuned for.
        unit = source.choice([1, 16])

        def width(low: int, high: int) -> int:
            return math.ceil(between(low, high) / unit) * unit

        if linear:
            return Linear(between(16, 4096), width(64, 4096), width(64, 4096))
        kernel, stride = source.choice([1, 1, 3, 3, 3, 5, 7]), source.choice([1, 1, 2])
        samples, side = source.choice([8, 16, 32]), between(7, 112)
        return Convolution(samples, side, width(3, 512), width(16, 512), kernel, stride)

    shapes: list[Linear | Convolution] = []
    while len(shapes) < count:
        shape = one(linear=len(shapes) % 3 == 2)
        if 5e7 <= shape.flops() <= 1e10:
            shapes.append(shape)
    return shapes


def passes_per_second(threads: int, seconds: float, sizes: str) -> float:
    command = ["bazel-bin/bench/operators", str(threads), str(seconds), sizes]
    return 1 / sum(map(float, subprocess.check_output(command, timeout=600).split()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench shapes", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--seconds", type=float, default=0.3, help="length of a turn")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    peak = peak_gflops(options.threads)
    rows = [["layer", "lockstep", "best PyTorch", "ratio", "by round", "target", "of peak"]]
    ratios = []
    peer = Peer(["bench.shape_peer", str(options.threads)])
    for shape in draw(options.seed, options.count):
        sizes = ",".join(map(str, astuple(shape)))
        ours = partial(passes_per_second, options.threads, options.seconds, sizes)
        (result,) = race([ours], peer, options.rounds, options.seconds, sizes)
        ratios.append(result.ratio)
        share = result.rate * 3 * shape.flops() / 1e9 / peak
        rows.append([str(shape), *result.cells(LEAST_TARGET), f"{share:.0%}"])
    peer.close()
    mean = geometric_mean(ratios)
    met = verdict(f"{MEAN_TARGET}x", mean >= MEAN_TARGET)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    rows.append(["geometric mean", "", "", f"{mean:.2f}x", spread, met, ""])
    print_table(
        f"Forward and backward passes a second with {options.threads} threads, medians of "
        f"{options.rounds} alternating turns. The peak is {peak:.0f} GFLOP/s.",
        rows,
    )


if __name__ == "__main__":
    main()
