"""Measures how long a folder of very many images takes to open, and in how much memory."""

import argparse
import io
import os
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image

from bench.processes import peak_bytes
from bench.table import LOCKSTEP, print_table

CLASSES = 1000
JOB = f"{{model: {{layers: [flatten, linear: {CLASSES}]}}, data: {{path: data}}, log: 1}}"


def add_images(folder: Path, numbers: range) -> None:
    """Links, which cost as much to open as files do."""
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "jpeg")
    for number in numbers:
        name = f"n{number % CLASSES:08}"
        first = folder / name / f"{name}_{number % CLASSES}.JPEG"
        if number < CLASSES:
            first.parent.mkdir(parents=True)
            first.write_bytes(image.getvalue())
        else:
            first.with_stem(f"{name}_{number}").hardlink_to(first)


def start(folder: Path) -> tuple[float, int]:
    """Seconds to the first step, and the peak of all the processes."""
    command = [LOCKSTEP, "train", str(folder / "job.yaml"), f"--out={tempfile.mkdtemp(dir=folder)}"]
    began = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr or () if "step 1/" in line)
        measured = time.perf_counter() - began, peak_bytes(process.pid)
        process.terminate()
        process.communicate(timeout=600)
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench index", description=__doc__)
    parser.add_argument("--files", type=int, default=1_300_000)
    most = parser.parse_args().files
    rows = [["files", "first start", "its peak", "next start", "its peak"]]
    with tempfile.TemporaryDirectory() as scratch:
        folder, made = Path(scratch), 0
        os.environ["LOCKSTEP_CACHE_DIR"] = str(folder / "cache")
        (folder / "job.yaml").write_text(JOB)
        for files in (most // 100, most // 10, most):
            add_images(folder / "data", range(made, made := files))
            # The hash of a file that has only just changed is not kept.
            time.sleep(3)
            rows.append([f"{files:,}"])
            for seconds, peak in (start(folder), start(folder)):
                rows[-1] += [f"{seconds:.1f} s", f"{peak >> 20:,} MiB"]
    print_table(f"Images in {CLASSES:,} class folders, whose names the system has cached.", rows)


if __name__ == "__main__":
    main()
