"""PyTorch's side of the benchmark: one job, in each of the ways that might be its fastest.

It prints the variants' names once they are warm. Then, for each line "VARIANT SECONDS" on standard
input, it trains that long and prints the samples a second. With RANK, WORLD_SIZE and RENDEZVOUS
set, it is one rank of DistributedDataParallel on Gloo, with its share of each batch. ONLY_VARIANT
leaves the other variants out.
"""

import itertools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from bench.idx import read_idx
from bench.peer_process import VARIANTS
from bench.torch_model import Job, build_model, build_optimizer, input_shape, load_job, transform

Batches = list[tuple[torch.Tensor, torch.Tensor]]
RANK, RANKS = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def load_batches(job: Job, folder: Path | None) -> Batches:
    """Already transformed and in memory, so that PyTorch pays nothing for its data."""
    count = 100 * job["batch_size"]
    if synthetic := job["data"].get("synthetic"):
        # One batch, so that the data adds little to PyTorch's memory.
        count = job["batch_size"]
        images, labels = torch.rand(count, *synthetic["shape"]), torch.randint(10, (count,))
    elif folder is None:
        images, labels = torch.rand(count, 1, 28, 28), torch.randint(10, (count,))
    else:
        images = torch.from_numpy(read_idx(folder, "train-images*")[:count, None]) / 255
        labels = torch.from_numpy(read_idx(folder, "train-labels*")[:count]).long()
    images = transform(job, images)
    size = job["batch_size"] // RANKS
    return list(zip(images.split(size), labels.split(size), strict=True))[RANK::RANKS]


def make_step(job: Job, batches: Batches, compiled: bool, tuned: bool) -> Callable[[], None]:
    """`tuned` is channels-last with the fused optimizer."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = build_model(job, input_shape(job))
    model.to(memory_format=layout)  # type: ignore[call-overload]
    if RANKS > 1:
        model = DistributedDataParallel(
            model, gradient_as_bucket_view=True, broadcast_buffers=False
        )
    optimizer = build_optimizer(job, model.parameters(), fused=tuned or None)
    stream = itertools.cycle(
        [(x.clone(memory_format=layout) if tuned else x, y) for x, y in batches]
    )

    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=job.get("precision") == "bf16"):
            return torch.nn.functional.cross_entropy(model(images), labels)

    forward = torch.compile(loss, dynamic=False) if compiled else loss

    def step() -> None:
        optimizer.zero_grad()
        forward(*next(stream)).backward()
        optimizer.step()

    return step


def steps_per_second(step: Callable[[], None], seconds: float) -> float:
    def rate(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        return steps / (time.perf_counter() - start)

    def agreed(value: float) -> float:
        shared = torch.tensor(value)
        if RANKS > 1:
            dist.broadcast(shared, 0)
        return float(shared)

    # This also makes the ranks start together.
    agreed(0)
    first = agreed(rate(1))
    # A large model's one step is a whole turn.
    if first * max(seconds, 2) < 1:
        return first
    return rate(max(2, round(agreed(rate(5)) * seconds)))


def main() -> None:
    # Before any thread starts, so that all of them inherit it.
    torch.set_flush_denormal(True)
    torch.set_num_threads(int(sys.argv[2]))
    if RANKS > 1:
        dist.init_process_group("gloo", os.environ["RENDEZVOUS"], rank=RANK, world_size=RANKS)
    job = load_job(Path(sys.argv[1]))
    batches = load_batches(job, Path(sys.argv[3]) if len(sys.argv) > 3 else None)
    variants = {
        name: make_step(job, batches, compiled="compiled" in name, tuned="tuned" in name)
        for name in VARIANTS
        if name == os.environ.get("ONLY_VARIANT", name)
    }
    for step in variants.values():
        # DDP forms its buckets again in its second step.
        for _ in range(RANKS):
            steps_per_second(step, 0.2)
    print(*variants, flush=True)
    for line in sys.stdin:
        name, seconds = line.split()
        print(steps_per_second(variants[name], float(seconds)) * job["batch_size"], flush=True)
    if RANKS > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
