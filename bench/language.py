"""Measures language models beside transformers and PEFT: speed, memory, and what they learn."""

import argparse
import contextlib
import itertools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import yaml

from bench.language_jobs import NAMES, job_of, samples_of, text_file
from bench.language_peer import Batch, Trainer, padded
from bench.peer_process import Peer
from bench.processes import children, peak_bytes
from bench.processor import Processor
from bench.race import race
from bench.table import LOCKSTEP, peak_gflops, print_table, verdict

_TARGETS = {"fp32": (1.2, 2, 1.2), "bf16": (1.5, 2, 1.3)}
_STEPS = 6
# Six for each weight of a product, and the causal half of attention over 256 tokens.
_DISTILGPT2_FLOPS = 6 * (6 * 12 * 768**2 + 50257 * 768) + 6 * 6 * 256 * 768


def _resident_bytes(pid: int) -> int:
    """Of a process and all below it, now. Pages that they share count once."""
    with contextlib.suppress(OSError):
        own = re.findall(r"^Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
        return 1024 * sum(map(int, own)) + sum(map(_resident_bytes, children(pid)))
    return 0


def _lockstep(
    command: str, job: dict[str, Any], folder: Path, *flags: str, weighs: bool = False
) -> Any:
    """The summary. If it `weighs`, that has the peak of all the run's processes together."""
    file = folder / "job.yaml"
    file.write_text(yaml.safe_dump(job))
    with tempfile.TemporaryDirectory(dir=folder) as out, tempfile.TemporaryFile() as errors:
        arguments = [
            LOCKSTEP,
            command,
            str(file),
            "--json",
            *flags,
            *[f"--out={out}"] * (command == "train"),
        ]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=errors) as process:
            peak, deadline = 0, time.monotonic() + 7200
            while weighs and process.poll() is None and time.monotonic() < deadline:
                peak = max(peak, _resident_bytes(process.pid))
                time.sleep(0.1)
            output = process.communicate(timeout=7200)[0]
        if process.returncode != 0:
            errors.seek(0)
            sys.exit(errors.read().decode())
    return json.loads(output) | {"peak_bytes": peak}


def _briefly(job: dict[str, Any], steps: int = _STEPS) -> dict[str, Any]:
    return job | {"max_steps": steps, "eval": job["eval"] | {"max_batches": 1}}


def speed(name: str, precision: str, folder: Path, options: argparse.Namespace) -> list[list[str]]:
    job = job_of(name, folder) | {"precision": precision}
    job["device"] = Processor.here().device_for(precision)
    (folder / "peer.yaml").write_text(yaml.safe_dump(job))
    peer = Peer(["bench.language_peer", str(folder / "peer.yaml"), str(options.threads)])
    seeds = itertools.count()

    def ours() -> float:
        flags = (f"--threads={options.threads}", f"--set=seed={next(seeds)}")
        return float(_lockstep("train", _briefly(job), folder, *flags)["tokens_per_second"])

    (result,) = race([ours], peer, options.rounds, 12)
    peer.close()
    rows = [
        [f"{name}, {precision}, tokens/s", *result.cells(_TARGETS[precision][NAMES.index(name)])]
    ]
    if (name, precision) == ("distilgpt2", "fp32"):
        gflops, peak = result.rate * _DISTILGPT2_FLOPS / 1e9, peak_gflops(options.threads)
        share = [f"{gflops:.0f}", f"{peak:.0f} (peak)", f"{gflops / peak:.0%}", "-"]
        rows.append([f"{name}, GFLOP/s", *share, verdict("70%", gflops >= 0.7 * peak)])
    return rows


def memory(folder: Path, options: argparse.Namespace) -> list[str]:
    """The peer has the usual allocator here, which gives memory back."""
    job = job_of("smollm2_lora", folder)
    ours = _lockstep(
        "train", _briefly(job, 12), folder, f"--threads={options.threads}", weighs=True
    )["peak_bytes"]
    peer = Peer(
        ["bench.language_peer", str(folder / "job.yaml"), str(options.threads)], variables={}
    )
    peer.samples_per_second("grouped", 30)
    theirs = peak_bytes(peer.ranks[0].pid)
    peer.close()
    cells = [f"{ours >> 20:,}", f"{theirs >> 20:,}", f"{ours / theirs:.2f}", "-"]
    return ["smollm2_lora, peak MiB", *cells, verdict("0.33", 3 * ours <= theirs)]


def _outputs(trainer: Trainer, key: str, size: int) -> Iterator[tuple[Any, Batch]]:
    trainer.model.eval()
    for samples in itertools.batched(samples_of(trainer.job, trainer.tokenizer, key), size):
        with torch.no_grad():
            output = trainer.model(**(batch := padded(list(samples))))
        yield output, batch


def perplexity(folder: Path, options: argparse.Namespace) -> list[str]:
    job = job_of("distilgpt2", folder)
    job["data"] |= {"path": str(text_file("wikitext-2/valid.txt")), "holdout": 0}
    ours = _lockstep("evaluate", job, folder, f"--threads={options.threads}")["eval"]["perplexity"]
    losses = [(it.loss.item(), len(it.logits)) for it, _ in _outputs(Trainer(job), "path", 4)]
    theirs = math.exp(sum(loss * count for loss, count in losses) / sum(n for _, n in losses))
    cells = [f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.6f}", "-"]
    return [
        "distilgpt2, WikiText-2 perplexity",
        *cells,
        verdict("0.1%", abs(ours / theirs - 1) <= 1e-3),
    ]


def accuracy(folder: Path, options: argparse.Namespace) -> list[str]:
    job = job_of("distilbert", folder)
    ours = _lockstep("train", job, folder, f"--threads={options.threads}")["eval"]["top1"]
    trainer = Trainer(job)
    batches = trainer.batches(grouped=False)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(trainer.optimizer, len(batches))
    for batch in batches:
        trainer.step(batch)
        schedule.step()
    hits = [
        it.logits.argmax(1) == batch["labels"] for it, batch in _outputs(trainer, "eval_path", 32)
    ]
    theirs = torch.cat(hits).float().mean().item()
    cells = [f"{ours:.2%}", f"{theirs:.2%}", "-", "-", verdict("a point", ours >= theirs - 0.01)]
    return ["distilbert, SST-2 accuracy", *cells]


def corpus(folder: Path, options: argparse.Namespace) -> list[str]:
    """A gigabyte of text, beside a megabyte."""
    job = _briefly(job_of("distilgpt2", folder), 2)
    small = _lockstep("train", job, folder, f"--threads={options.threads}", weighs=True)[
        "peak_bytes"
    ]
    text = Path(job["data"]["path"]).read_bytes()
    with open(folder / "corpus.txt", "wb") as file:
        file.writelines([text] * math.ceil(1e9 / len(text)))
    job["data"]["path"] = str(folder / "corpus.txt")
    os.environ["LOCKSTEP_CACHE_DIR"] = str(folder / "cache")
    large = _lockstep("train", job, folder, f"--threads={options.threads}", weighs=True)[
        "peak_bytes"
    ]
    cells = [f"{large >> 20:,}", f"{small >> 20:,} (on 1 MB)", "-", "-"]
    return ["distilgpt2 on 1 GB, peak MiB", *cells, verdict("+1,024", large - small <= 1 << 30)]


def main() -> None:
    others = {it.__name__: it for it in (memory, perplexity, accuracy, corpus)}
    parser = argparse.ArgumentParser(prog="./dev bench language", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=[*NAMES, "memory"], help=", ".join([*NAMES, *others])
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns of each side")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    processor = Processor.here()
    rows = [["case", "lockstep", "transformers", "ratio", "by round", "target"]]
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            if case in others:
                rows.append(others[case](Path(folder), options))
                continue
            for precision in processor.precisions:
                rows += speed(case, precision, Path(folder), options)
    print_table(f"{options.threads} threads. {processor.describe()}", rows)


if __name__ == "__main__":
    main()
