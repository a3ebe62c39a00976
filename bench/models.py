"""Measures other families of models beside PyTorch. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import yaml

from bench.peer_process import Peer
from bench.race import race
from bench.table import LOCKSTEP, print_table

# Each with the steps of one turn.
MODELS = {"mobilenet_v3_small": 12, "efficientnet_b0": 4, "vit_b_32": 3}
TARGET = 1.2


def write_job(arch: str, folder: str) -> Path:
    job = yaml.safe_load(Path("examples/resnet18_synthetic.yaml").read_text())
    job |= {"model": {"arch": arch}, "batch_size": 64, "max_steps": MODELS.get(arch, 3)}
    job |= {"device": "cpu", "log": {"every_steps": 1}, "eval": {"max_batches": 1}}
    job["optimizer"]["lr"] = 0.01
    file = Path(folder, "job.yaml")
    file.write_text(yaml.safe_dump(job))
    return file


def train(job: Path, threads: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [LOCKSTEP, "train", str(job), "--out", out, "--json", f"--threads={threads}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return float(json.loads(done.stdout)["samples_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench models", description=__doc__)
    parser.add_argument("archs", nargs="*", help=f"default: {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    rows = [["samples/s", "lockstep", "best PyTorch", "ratio", "by round", "target"]]
    for arch in options.archs or MODELS:
        print(f"{arch}: warming PyTorch up", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            job = write_job(arch, folder)
            peer = Peer(["bench.peer", str(job), str(options.threads)])
            (speed,) = race([partial(train, job, options.threads)], peer, options.rounds, 2)
        rows.append([arch, *speed.cells(TARGET if arch in MODELS else None, digits=1)])
    print_table(
        f"With {options.threads} threads, medians of {options.rounds} alternating turns.", rows
    )


if __name__ == "__main__":
    main()
