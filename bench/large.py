"""Measures the memory of large models, what a checkpoint costs them, and their recovery."""

import argparse
import contextlib
import csv
import json
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench.processes import children, peak_bytes
from bench.table import LOCKSTEP, print_table, verdict

GIB = 1 << 30


@dataclass(frozen=True)
class Llama:
    hidden: int
    layers: int
    heads: int
    key_heads: int
    intermediate: int
    vocabulary: int

    def shapes(self) -> dict[str, tuple[int, ...]]:
        hidden, keys = self.hidden, self.hidden // self.heads * self.key_heads
        layer: dict[str, tuple[int, ...]] = {
            "input_layernorm": (hidden,),
            "self_attn.q_proj": (hidden, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, hidden),
            "post_attention_layernorm": (hidden,),
            "mlp.gate_proj": (self.intermediate, hidden),
            "mlp.up_proj": (self.intermediate, hidden),
            "mlp.down_proj": (hidden, self.intermediate),
        }
        shapes = {"embed_tokens": (self.vocabulary, hidden), "norm": (hidden,)}
        shapes |= {f"layers.{i}.{it}": layer[it] for i in range(self.layers) for it in layer}
        return {f"model.{name}.weight": shape for name, shape in shapes.items()}

    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    def save(self, folder: Path) -> None:
        """As a repository in bf16. One run of random numbers is repeated, to be quick."""
        folder.mkdir()
        config = {
            "model_type": "llama",
            "hidden_size": self.hidden,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.key_heads,
            "intermediate_size": self.intermediate,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": 4096,
            "tie_word_embeddings": True,
        }
        (folder / "config.json").write_text(json.dumps(config))
        header, end = {}, 0
        for name, shape in self.shapes().items():
            offsets = [end, end := end + 2 * math.prod(shape)]
            header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        normal = np.random.default_rng(0).normal(0, 0.02, 10_000_019).astype("f4")
        with (folder / "model.safetensors").open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for shape in self.shapes().values():
                values = normal if len(shape) > 1 else np.ones(1, "f4")
                upper_halves = np.roll(values, file.tell()).view("u2")[1::2]
                file.write(np.resize(upper_halves, math.prod(shape)).tobytes())


SMALL = Llama(768, 12, 12, 12, 2048, 20_000)
# The sizes of Llama 3.2.
ONE_BILLION = Llama(2048, 16, 32, 8, 8192, 128_256)
THREE_BILLION = Llama(3072, 28, 24, 8, 8192, 128_256)


def write_job(folder: Path, model: Llama, length: int, **keys: Any) -> Path:
    if not (folder / "base").exists():
        model.save(folder / "base")
        letters = random.Random(0).choices("abcdefgh \n", k=200_000)
        (folder / "text.txt").write_text("".join(letters))
    job = {
        "task": "causal_lm",
        "model": {"pretrained": "base", "tokenizer": "bytes"} | keys.pop("model_keys", {}),
        "data": {"path": "text.txt", "max_length": length},
        "optimizer": {"kind": "adamw", "lr": 1e-4, "clip_norm": 1},
        "eval": {"max_batches": 1},
        "log": {"every_steps": 1},
        "device": "cpu",
    }
    (folder / "job.yaml").write_text(json.dumps(job | keys))
    return folder / "job.yaml"


class Run:
    """`lockstep train`, and the most that the peak sizes of its live processes have added up to."""

    def __init__(self, process: subprocess.Popen[str], out: Path, log: Path) -> None:
        self.process, self.out, self.log = process, out, log
        self.peak = self.peak_of_a_worker = 0

    def until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 3600
        while not condition():
            if time.monotonic() > deadline or self.process.returncode:
                sys.exit(self.log.read_text())
            self.process.poll()
            # A process may end while it is looked at.
            with contextlib.suppress(OSError, ValueError):
                self.peak = max(self.peak, peak_bytes(self.process.pid))
                self.peak_of_a_worker = max(
                    self.peak_of_a_worker, *map(peak_bytes, self.workers()), 0
                )
            time.sleep(0.25)

    def summary(self) -> Any:
        self.until(lambda: self.process.returncode == 0)
        return json.loads((self.out / "summary.json").read_text())

    def workers(self) -> list[int]:
        found = children(self.process.pid)
        return [pid for pid in found if b"\0worker\0" in Path(f"/proc/{pid}/cmdline").read_bytes()]


@contextlib.contextmanager
def train(job: Path, out: Path, *flags: str) -> Iterator[Run]:
    log = job.with_name("log")
    command = [LOCKSTEP, "train", str(job), f"--out={out}", *flags]
    # The base of a LoRA job is cached, and should go with the rest.
    environment = os.environ | {"LOCKSTEP_CACHE_DIR": str(job.with_name("cache"))}
    with (
        log.open("w") as lines,
        subprocess.Popen(command, stdout=lines, stderr=lines, text=True, env=environment) as it,
    ):
        try:
            yield Run(it, out, log)
        finally:
            it.kill()


def bytes_a_parameter(folder: Path) -> None:
    rows = [["100M, AdamW", "Peak, MiB", "A worker's", "Its plan", "Bytes a parameter", "Target"]]
    hashes = set()
    for shards, workers, zero, target in (
        (2, 1, 0, 24),
        (8, 1, 0, 24),
        (8, 2, 1, 30),
        (8, 3, 0, None),
    ):
        keys = {"batch_size": shards, "shard_size": 1, "max_steps": 3, "sync": {"zero": zero}}
        job = write_job(folder, SMALL, 128, checkpoint={"every_steps": 1, "keep": 1}, **keys)
        with (
            tempfile.TemporaryDirectory(dir=folder) as out,
            train(job, Path(out), f"--workers={workers}") as run,
        ):
            summary = run.summary()
        if shards == 8:
            hashes.add(summary["weights_sha256"])
        each = run.peak / SMALL.parameters()
        rows.append(
            [
                f"{shards} shards, {workers} workers, zero: {zero}",
                f"{run.peak >> 20}",
                f"{run.peak_of_a_worker >> 20}",
                f"{summary['planned_memory_bytes'] >> 20}",
                f"{each:.1f}",
                verdict(str(target), each <= target) if target else "",
            ]
        )
    print_table("Memory of all processes", rows)
    print(verdict("\nThe same bits on 1, 2 and 3 workers:", len(hashes) == 1))


def step_and_save_seconds(job: Path, workers: int) -> tuple[float, float]:
    """From a trace, in which a checkpoint follows every other step."""
    flags = (f"--workers={workers}", "--set=max_steps=6", "--set=checkpoint={every_steps: 2}")
    with (
        tempfile.TemporaryDirectory(dir=job.parent) as out,
        train(job, Path(out), *flags) as run,
    ):
        number = run.summary()["job"]
        listed = subprocess.check_output([LOCKSTEP, "curves", number, "--local"], text=True)
    ends = [float(row["time"]) for row in csv.DictReader(listed.splitlines()) if row["loss"]]
    gaps = list(np.diff(ends))
    step = median(gaps[0::2])
    return step, median(gaps[1::2]) - step


def seconds_to_the_next_step(job: Path, workers: int) -> float:
    """From a kill in mid-step, until the survivors have been dealt their shards."""
    with (
        tempfile.TemporaryDirectory(dir=job.parent) as out,
        train(job, Path(out), f"--workers={workers}", "--set=max_steps=9") as run,
    ):
        run.until(lambda: "step 1/" in run.log.read_text())
        number = json.loads((run.out / "summary.json").read_text())["job"]
        time.sleep(3)
        start = time.monotonic()
        os.kill(run.workers()[0], signal.SIGKILL)

        def has_gone_on() -> bool:
            status = subprocess.check_output([LOCKSTEP, "status", number, "--local", "--json"])
            return len(json.loads(status)["shards_by_worker"]) == workers - 1

        run.until(has_gone_on)
        return time.monotonic() - start


def interruptions(folder: Path) -> None:
    job = write_job(folder, SMALL, 512, batch_size=4)
    rows = [["100M, 2,048 tokens a step", "Seconds", "Target"]]
    for workers in (1, 2):
        step, save = step_and_save_seconds(job, workers)
        rows.append([f"A step, {workers} workers", f"{step:.1f}", ""])
        rows.append(["A checkpoint", f"{save:.1f}", verdict("under a step", save < step)])
    for workers in (2, 3):
        seconds = seconds_to_the_next_step(job, workers)
        name = f"From a kill of one of {workers} to the next step"
        rows.append([name, f"{seconds:.1f}", verdict("2", seconds <= 2)])
    print_table("Interruptions", rows)


def gibibytes(run: Run, summary: Any) -> list[str]:
    sizes = run.peak, run.peak_of_a_worker, summary["planned_memory_bytes"]
    return [f"{size / GIB:.2f}" for size in sizes]


def one_billion(folder: Path) -> None:
    keys = {"batch_size": 2, "shard_size": 1, "max_steps": 4}
    job = write_job(folder, ONE_BILLION, 256, checkpoint={"every_steps": 2, "keep": 1}, **keys)
    with train(job, folder / "run") as first:
        first.until((folder / "run/checkpoints/step-00000002.safetensors").exists)
        left = children(first.process.pid)
    while any(Path(f"/proc/{pid}").exists() for pid in left):
        time.sleep(0.1)
    with train(job, folder / "run") as second:
        summary = second.summary()
    assert (summary["resumed_from_step"], summary["steps"]) == (2, 4)
    rows = [["1.24B, AdamW, 2 shards of 256 tokens", "GiB", "The worker's", "Its plan", "Target"]]
    for name, run in (("Until it is killed", first), ("Resumed, to the end", second)):
        rows.append([name, *gibibytes(run, summary), verdict("22", run.peak <= 22 * GIB)])
    print_table("Memory of all processes", rows)


def three_billion(folder: Path) -> None:
    rows = [["3.2B, LoRA, 2 shards of 256 tokens", "GiB", "The worker's", "Its plan", "Target"]]
    for precision in ("bf16", "nf4"):
        model_keys = {"lora": {"r": 8, "targets": ["q_proj", "v_proj"]}}
        keys = {"batch_size": 2, "shard_size": 1, "max_steps": 2, "model_keys": model_keys}
        job = write_job(folder, THREE_BILLION, 256, **keys)
        setting = [] if precision == "bf16" else [f"--set=model.frozen_precision={precision}"]
        with train(job, folder / precision, *setting) as run:
            summary = run.summary()
        target = verdict("9", run.peak <= 9 * GIB)
        rows.append([f"The base in {precision}", *gibibytes(run, summary), target])
    print_table("Memory of all processes", rows)


PARTS = {"100m": bytes_a_parameter, "interruptions": interruptions, "1b": one_billion}
PARTS["3b"] = three_billion


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
