"""Times training steps of the MNIST examples and two ResNets on a GPU, beside PyTorch's."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from bench import torch_model
from bench.gpu import peers

DEFAULT_SHARD_SIZE = 32
RESNETS = ("resnet18", "resnet50")
SYNTHETIC = "data.synthetic={shape: [1, 28, 28], classes: 10, samples: 60000}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=Path, required=True, help="the program //bench/gpu:train")
    parser.add_argument("--examples", type=Path, default=Path("examples"))
    parser.add_argument("--data", type=Path, help="a folder with MNIST; synthetic data by default")
    parser.add_argument("--data-threads", type=int, default=4)
    parser.add_argument("--only", choices=("mnist", *RESNETS))
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args()


def run_lockstep(
    arguments: argparse.Namespace, job_file: Path, settings: list[str]
) -> dict[str, Any]:
    command = [arguments.trainer, job_file, *settings]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600)
    figures: dict[str, Any] = json.loads(result.stdout)
    return figures


def compare(
    arguments: argparse.Namespace, job_file: Path, changes: dict[str, Any], settings: list[str]
) -> None:
    """`changes` apply to both sides, and `settings` to lockstep alone."""
    job = torch_model.load_job(job_file) | changes
    settings = [*settings, *(f"{key}={json.dumps(value)}" for key, value in changes.items())]
    steps = {peer: peers.in_faster_layout(peer, job) for peer in peers.PEERS}
    theirs: dict[str, list[float]] = defaultdict(list)
    ours: dict[int, list[float]] = defaultdict(list)
    accuracy = {}
    for _ in range(arguments.rounds):
        for peer, step in steps.items():
            theirs[peer].append(peers.seconds_per_step(step, 0.4))
        for shard_size in (DEFAULT_SHARD_SIZE, job["batch_size"]):
            figures = run_lockstep(arguments, job_file, [*settings, f"shard_size={shard_size}"])
            ours[shard_size].append(job["batch_size"] / figures["samples_per_second"])
            accuracy[shard_size] = figures["top1"]

    name = job["model"].get("arch", job_file.stem)
    print(f"\n{name} in {job.get('precision', 'fp32')}, batch {job['batch_size']}")
    for peer, seconds in theirs.items():
        print(f"  {'PyTorch ' + peer:<24}{describe(seconds)}")
    for shard_size, seconds in ours.items():
        ratios = ", ".join(
            f"{statistics.median(a / b for a, b in zip(times, seconds, strict=True)):.2f}x {peer}"
            for peer, times in theirs.items()
        )
        name = f"lockstep, shards of {shard_size}"
        print(
            f"  {name:<24}{describe(seconds)}  {ratios}; top-1 {accuracy[shard_size]}", flush=True
        )


def describe(seconds: list[float]) -> str:
    median, least, most = (pick(seconds) * 1e6 for pick in (statistics.median, min, max))
    return f"{median:7.1f} us a step ({least:.1f} to {most:.1f})"


def main() -> None:
    arguments = parse_arguments()
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    peers.configure()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, without TF32")
    print(
        f"Medians of {arguments.rounds} rounds; data.threads is {arguments.data_threads} for MNIST"
    )
    if arguments.only in (None, "mnist"):
        data = f"data.path={arguments.data}" if arguments.data else SYNTHETIC
        settings = [
            data,
            f"data.threads={arguments.data_threads}",
            "epochs=5",
            "eval.every_epochs=5",
        ]
        for job_file in sorted(arguments.examples.glob("mnist_*.yaml")):
            compare(arguments, job_file, {}, settings)
    for arch in RESNETS:
        if arguments.only in (None, arch):
            settings = [f"data.threads={min(32, len(os.sched_getaffinity(0)))}", "max_steps=200"]
            changes = {"model": {"arch": arch}, "precision": "bf16"}
            compare(arguments, arguments.examples / "resnet18_synthetic.yaml", changes, settings)


if __name__ == "__main__":
    main()
