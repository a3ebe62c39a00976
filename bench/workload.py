"""The jobs that the benchmarks train, and running them."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from bench.peer_process import Peer
from bench.table import LOCKSTEP

MNIST_MODELS = ("mlp", "lenet_bn", "convnet")


@cache
def mnist_folder() -> str | None:
    found = subprocess.run([LOCKSTEP, "dataset", "mnist"], stdout=subprocess.PIPE, text=True)
    return found.stdout.strip() or None


class Workload:
    """An MNIST example, or one of the zoo with resnet18_synthetic's recipe."""

    def __init__(self, name: str, **changes: object) -> None:
        self.name = name
        self.data_folder = None
        if name in MNIST_MODELS:
            job = yaml.safe_load(Path(f"examples/mnist_{name}.yaml").read_text())
            self.data_folder = mnist_folder()
            job["data"]["dataset"] = "mnist" if self.data_folder else "generated_digits"
        else:
            job = yaml.safe_load(Path("examples/resnet18_synthetic.yaml").read_text())
            job |= {"log": {"every_steps": 1}, "eval": {"batch_size": 32}}
            if name != "resnet18":
                job |= {"model": {"arch": name}, "batch_size": 64}
                job["optimizer"]["lr"] = 0.01
        self._write(job | {"device": "cpu", "epochs": 1000, **changes})

    @classmethod
    def of_file(cls, file: Path) -> "Workload":
        workload = cls.__new__(cls)
        workload.name, workload.data_folder = file.stem, None
        workload._write(yaml.safe_load(file.read_text()))
        return workload

    def _write(self, job: dict[str, Any]) -> None:
        job.setdefault("eval", {})["max_batches"] = 1
        self.batch_size: int = job["batch_size"]
        self.folder = tempfile.TemporaryDirectory()
        self.file = Path(self.folder.name, "job.yaml")
        self.file.write_text(yaml.safe_dump(job))

    def peer(self, threads: int, ranks: int = 1, **options: Any) -> Peer:
        data = [self.data_folder] if self.data_folder else []
        return Peer(["bench.peer", str(self.file), str(threads), *data], ranks, **options)

    def command(self, steps: int, *flags: str) -> list[str]:
        out = f"--out={tempfile.mkdtemp(dir=self.folder.name)}"
        return [
            LOCKSTEP,
            "train",
            str(self.file),
            out,
            "--json",
            f"--set=max_steps={steps}",
            *flags,
        ]

    def samples_per_second(self, steps: int, *flags: str) -> float:
        command = self.command(steps, *flags)
        done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return float(json.loads(done.stdout)["samples_per_second"])

    def turn(self, seconds: float, *flags: str) -> Callable[[], float]:
        """Measures for about that long, or for three steps of a large model."""
        steps = 3
        if self.name in MNIST_MODELS:
            steps = max(20, int(self.samples_per_second(30, *flags) * seconds / self.batch_size))
        return lambda: self.samples_per_second(steps, *flags)

    def seconds_to_first_step(self, *flags: str) -> float:
        """From starting the command until it prints that its first step is done."""
        command = self.command(1, "--set=log.every_steps=1", *flags)
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            stamps = [time.perf_counter() for line in process.stderr or () if "step 1/" in line]
        return stamps[0] - start
