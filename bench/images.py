"""Measures ResNet-18 and the JPEG pipeline beside PyTorch. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from bench.peer_process import Peer
from bench.processes import peak_bytes
from bench.race import race
from bench.table import LOCKSTEP, print_table, verdict

RESNET = "examples/resnet18_synthetic.yaml"


def train_resnet(threads: int, peaks: list[int]) -> float:
    """Returns the samples a second, and adds the memory of all the processes to `peaks`."""
    settings = ("device=cpu", "max_steps=3", "log.every_steps=1", "eval.max_batches=1")
    with tempfile.TemporaryDirectory() as out:
        command = [LOCKSTEP, "train", RESNET, "--out", out, "--json", f"--threads={threads}"]
        command += [f"--set={setting}" for setting in settings]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
            assert process.stdout and process.stderr
            peaks += [peak_bytes(process.pid) for line in process.stderr if "step 3/" in line][:1]
            summary = json.load(process.stdout)
    return float(summary["samples_per_second"]) if process.returncode == 0 else sys.exit(summary)


def peer_peak(module: list[str], variant: str) -> int:
    """Alone in its process, with an allocator that hands freed memory back."""
    peer = Peer(module, variables={"ONLY_VARIANT": variant, "TORCHINDUCTOR_COMPILE_THREADS": "1"})
    peer.samples_per_second(variant, 0)
    peak = peak_bytes(peer.ranks[0].pid)
    peer.close()
    print(f"{variant} {peak >> 20:,} MiB", file=sys.stderr)
    return peak


def resnet_rows(threads: int, rounds: int) -> list[list[str]]:
    print("resnet18: warming PyTorch up", file=sys.stderr)
    module = ["bench.peer", RESNET, str(threads)]
    peer = Peer(module)
    peaks: list[int] = []
    (speed,) = race([lambda: train_resnet(threads, peaks)], peer, rounds, 2)
    least, leanest = min((peer_peak(module, variant), variant) for variant in peer.variants)
    share = max(peaks) / least
    memory = [f"{max(peaks) >> 20:,}", f"{least >> 20:,} ({leanest})", f"{share:.2f}x", "-"]
    return [
        ["resnet18, samples/s", *speed.cells(1.2, digits=1)],
        ["resnet18, peak MiB", *memory, verdict("at most 0.5x", share <= 0.5)],
    ]


def write_stand_ins(folder: Path) -> None:
    """Blurs with grain, of about the pixels and bytes of ImageNet's photographs."""
    random = np.random.default_rng(0)
    for index in range(240):
        coarse = Image.fromarray(random.integers(200, size=(30, 40, 3), dtype=np.uint8))
        pixels = np.asarray(coarse.resize((500, 375))) + random.integers(30, size=(375, 500, 1))
        (folder / str(index % 2)).mkdir(exist_ok=True)
        picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        picture.save(folder / str(index % 2) / f"{index}.jpg", quality=93)


def pipeline_row(threads: int, rounds: int) -> list[str]:
    seconds = 4
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("LOCKSTEP_DATA_DIR", scratch), "photos/train")
        if not (real := folder.is_dir()):
            write_stand_ins(folder := Path(scratch))
        # Photographs with no transforms get the ImageNet ones.
        data = json.dumps({"path": str(folder), "holdout": 0, "threads": threads})
        command = ["bazel-bin/bench/pipeline", str(seconds), RESNET, f"data={data}", "epochs=10000"]
        peer = Peer(["bench.loader_peer", str(folder), str(threads)])
        (speed,) = race(
            [lambda: float(subprocess.check_output(command, timeout=600))], peer, rounds, seconds
        )
    return [f"{'real' if real else 'generated'} JPEGs, images/s", *speed.cells(2, digits=1)]


def main() -> None:
    parts = ("resnet18", "jpeg")
    parser = argparse.ArgumentParser(prog="./dev bench images", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="default: both")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    rows = [["", "lockstep", "best PyTorch", "ratio", "by round", "target"]]
    if "resnet18" in (options.parts or parts):
        rows += resnet_rows(options.threads, options.rounds)
    if "jpeg" in (options.parts or parts):
        rows.append(pipeline_row(options.threads, options.rounds))
    print_table(
        f"With {options.threads} threads, medians of {options.rounds} alternating turns.", rows
    )


if __name__ == "__main__":
    main()
