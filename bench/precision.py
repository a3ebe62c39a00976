"""Trains the convolutional example in each precision, on the CPU unless told otherwise."""

import argparse
import json
import subprocess
import sys
import tempfile
from typing import Any

from bench.table import LOCKSTEP

PRECISIONS = ("fp32", "tf32", "bf16", "fp16", "fp8_o1", "fp8_o2", "fp8_o3")
MOST_POINTS_OFF = 0.3


def train(precision: str, device: str) -> dict[str, Any]:
    job = "examples/mnist_convnet.yaml"
    settings = ["--set", f"precision={precision}", "--set", f"device={device}"]
    with tempfile.TemporaryDirectory() as out:
        command = [str(LOCKSTEP), "train", job, "--json", "--out", out, *settings]
        done = subprocess.run(command, capture_output=True, check=True, timeout=3600)
    summary: dict[str, Any] = json.loads(done.stdout)
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print(f"{'precision':<10}{'top-1':>8}{'off by':>8}{'state':>8}{'speed':>8}{'skipped':>9}")
    plain: dict[str, Any] = {}
    missed = []
    for precision in PRECISIONS:
        run = train(precision, device)
        plain = plain or run
        points = 100 * (run["eval"]["top1"] - plain["eval"]["top1"])
        state, speed = (run[k] / plain[k] for k in ("training_state_bytes", "samples_per_second"))
        print(
            f"{precision:<10}{run['eval']['top1']:8.2%}{points:+8.2f}{state:8.0%}{speed:7.2f}x"
            f"{run['skipped_steps']:9}",
            flush=True,
        )
        if abs(points) > MOST_POINTS_OFF:
            missed.append(precision)
    if missed:
        sys.exit(f"over {MOST_POINTS_OFF} points from fp32: {', '.join(missed)}")


if __name__ == "__main__":
    main()
