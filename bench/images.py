"""Measures ResNet-18's memory and the JPEG pipeline beside PyTorch. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from bench.peer_process import VARIANTS, Peer
from bench.processes import peak_bytes
from bench.race import race
from bench.table import print_table, verdict
from bench.workload import Workload

RESNET = "examples/resnet18_synthetic.yaml"


def own_peak(threads: int, batch_size: int) -> int:
    """Of all the processes, over two steps."""
    workload = Workload("resnet18", batch_size=batch_size)
    command = workload.command(3, f"--threads={threads}")
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        peak = next(peak_bytes(process.pid) for line in process.stderr or () if "step 2/" in line)
        process.terminate()
        process.communicate(timeout=600)
    return peak >> 20


def peer_peak(threads: int, variant: str) -> int:
    """Alone in its process, with an allocator that hands freed memory back."""
    workload = Workload("resnet18")
    variables = {"ONLY_VARIANT": variant, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    peer = workload.peer(threads, variables=variables)
    peer.samples_per_second(variant, 0)
    peak = peak_bytes(peer.ranks[0].pid) >> 20
    peer.close()
    print(f"{variant} {peak:,} MiB", file=sys.stderr)
    return peak


def memory_rows(threads: int) -> list[list[str]]:
    small, large = own_peak(threads, 128), own_peak(threads, 1280)
    least, leanest = min((peer_peak(threads, variant), variant) for variant in VARIANTS)
    share = small / least
    beside = [f"{least:,} ({leanest})", f"{share:.2f}x", "-", verdict("0.4x", share <= 0.4)]
    growth = verdict("250 MiB more", large - small <= 250)
    return [
        ["resnet18, peak MiB at batch 128", f"{small:,}", *beside],
        ["at batch 1,280", f"{large:,}", "-", "-", "-", growth],
    ]


def write_emulators(folder: Path) -> None:
    """Blurs with grain, of about the pixels and bytes of ImageNet's photographs."""
    random = np.random.default_rng(0)
    for index in range(240):
        coarse = Image.fromarray(random.integers(200, size=(30, 40, 3), dtype=np.uint8))
        pixels = np.asarray(coarse.resize((500, 375))) + random.integers(30, size=(375, 500, 1))
        (folder / str(index % 2)).mkdir(exist_ok=True)
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        image.save(folder / str(index % 2) / f"{index}.jpg", quality=93)


def pipeline_row(threads: int, rounds: int) -> list[str]:
    seconds = 4
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("LOCKSTEP_DATA_DIR", scratch), "photos/train")
        if not (real := folder.is_dir()):
            write_emulators(folder := Path(scratch))
        # Photographs with no transforms get the ImageNet ones.
        data = json.dumps({"path": str(folder), "holdout": 0, "threads": threads})
        command = ["bazel-bin/bench/pipeline", str(seconds), RESNET, f"data={data}", "epochs=10000"]
        peer = Peer(["bench.loader_peer", str(folder), str(threads)])
        (speed,) = race(
            [lambda: float(subprocess.check_output(command, timeout=600))], peer, rounds, seconds
        )
        peer.close()
    return [f"{'real' if real else 'generated'} JPEGs, images/s", *speed.cells(2)]


def main() -> None:
    parts = ("memory", "jpeg")
    parser = argparse.ArgumentParser(prog="./dev bench images", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="default: both")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    rows = [["", "lockstep", "best PyTorch", "ratio", "by round", "target"]]
    if "memory" in (options.parts or parts):
        rows += memory_rows(options.threads)
    if "jpeg" in (options.parts or parts):
        rows.append(pipeline_row(options.threads, options.rounds))
    print_table(
        f"With {options.threads} threads, medians of {options.rounds} alternating turns.", rows
    )


if __name__ == "__main__":
    main()
