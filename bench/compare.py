"""Measures lockstep beside PyTorch on whole jobs. Run it on an idle machine."""

import argparse
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.chart import draw_ratios
from bench.processor import Processor
from bench.race import Race, race
from bench.table import peak_gflops, print_table
from bench.torch_model import flops_per_sample, load_job
from bench.workload import MNIST_MODELS, Workload, mnist_folder

MODELS = (*MNIST_MODELS, "resnet18", "resnet50", "vit_b_32")


@dataclass(frozen=True)
class Layout:
    name: str
    flags: tuple[str, ...]
    targets: dict[str, float]


def targets(*ratios: float) -> dict[str, float]:
    return dict(zip(MODELS, ratios, strict=False))


OTHER_FAMILIES = dict.fromkeys(("mobilenet_v3_small", "efficientnet_b0"), 1.2)
# Without the instructions PyTorch's bf16 is many times slower than its fp32, so that is the peer.
EMULATED_BF16 = Layout("emulated bf16, against fp32", ("--set=precision=bf16",), {})
# By the precision and the number of workers, which is also the peer's number of ranks.
LAYOUTS = {
    ("bf16", 1): [
        Layout("one worker in bf16", (), targets(1.2, 3.5, 3, 1.5, 1.3, 1.4) | OTHER_FAMILIES)
    ],
    ("fp32", 1): [Layout("one worker", (), targets(1.6, 3.5, 3.5, 2.2, 1.5, 1.2) | OTHER_FAMILIES)],
    ("fp32", 2): [
        Layout("allreduce", (), targets(3.5, 3.5, 3, 2.2)),
        Layout("parameter server", ("--servers=1",), targets(1, 2.5, 1.5, 1.4)),
    ],
}


def compare(
    name: str, precision: str, workers: int, options: argparse.Namespace, peak: float
) -> list[tuple[Race, list[str]]]:
    print(f"{name}: warming PyTorch up", file=sys.stderr)
    workload = Workload(name, precision=precision, device=Processor.here().device_for(precision))
    threads = max(1, options.threads // workers)
    peer = workload.peer(threads, workers)
    layouts = LAYOUTS[precision, workers]
    if (precision, workers) == ("fp32", 1) and not Processor.here().has_bf16:
        layouts = [*layouts, EMULATED_BF16]
    flags = [(f"--workers={workers}", f"--threads={threads}", *it.flags) for it in layouts]
    turns = [workload.turn(options.seconds, *own) for own in flags]
    rounds = options.rounds or (5 if name in MNIST_MODELS else 3)
    races = race(turns, peer, rounds, options.seconds)
    peer.close()
    gflop = flops_per_sample(load_job(workload.file)) / 1e9
    results = []
    for layout, own, result in zip(layouts, flags, races, strict=True):
        starts = [workload.seconds_to_first_step(*own) for _ in range(3 * (name in MNIST_MODELS))]
        row = [name, layout.name, *result.cells(layout.targets.get(name))]
        row += [f"{result.rate * gflop / peak:.0%}", f"{median(starts):.2f} s" if starts else "-"]
        print(*row, sep="  ", file=sys.stderr)
        results.append((result, row))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("models", nargs="*", help="MNIST examples or names of the zoo")
    parser.add_argument("--workers", type=int, choices=(1, 2), help="default: both")
    parser.add_argument(
        "--precision", choices=("fp32", "bf16"), help="default: both, if the processor has bf16"
    )
    parser.add_argument("--rounds", type=int, help="turns of each side; default: 5, or 3 long ones")
    parser.add_argument("--seconds", type=float, default=2, help="length of a turn")
    parser.add_argument(
        "--threads", type=int, default=len(os.sched_getaffinity(0)), help="of all workers together"
    )
    parser.add_argument("--chart", type=Path, help="draws the ratios in this SVG file")
    options = parser.parse_args()

    processor = Processor.here()
    precisions = [options.precision] if options.precision else processor.precisions
    peaks = {it: peak_gflops(options.threads, processor.engine_for(it)) for it in precisions}
    results = []
    for (precision, workers), layouts in LAYOUTS.items():
        if precision in precisions and options.workers in (None, workers):
            for name in options.models or layouts[0].targets:
                results += compare(name, precision, workers, options, peaks[precision])

    shares = " and ".join(f"{peak:.0f} GFLOP/s in {it}" for it, peak in peaks.items())
    heads = ["model", "", "lockstep", "best PyTorch", "ratio", "by round", "target", "of peak"]
    print_table(
        f"Samples a second with {options.threads} threads in all, medians of alternating turns"
        f"{'' if mnist_folder() else ', with generated digits for MNIST'}.\n"
        "Allreduce and parameter server have 2 workers, beside 2 ranks of DDP on Gloo.\n"
        f"The share is of {shares}, and counts the arithmetic of direct convolutions.\n"
        f"{processor.describe()}",
        [[*heads, "first step"], *(row for _, row in results)],
    )
    if options.chart:
        options.chart.write_text(draw_ratios([(row[1], row[0], result) for result, row in results]))


if __name__ == "__main__":
    main()
