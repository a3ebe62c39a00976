"""PyTorch's side of the benchmark: one job, in each of the ways that might be its fastest.

It prints the variants' names once they are warm. Then, for each line "VARIANT SECONDS" on standard
input, it trains that long and prints the samples a second.
"""

import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from bench.idx import read_idx
from bench.torch_model import Job, build_model, build_optimizer, input_shape, load_job, transform

Batches = list[tuple[torch.Tensor, torch.Tensor]]


def load_batches(job: Job, folder: Path | None) -> Batches:
    """Already transformed and in memory, so that PyTorch pays nothing for its data."""
    count = 100 * job["batch_size"]
    if folder is None:
        images, labels = torch.rand(count, 28, 28), torch.randint(10, (count,))
    else:
        images = torch.from_numpy(read_idx(folder, "train-images*")[:count]) / 255
        labels = torch.from_numpy(read_idx(folder, "train-labels*")[:count]).long()
    images = transform(job, images.unsqueeze(1))
    return list(zip(images.split(job["batch_size"]), labels.split(job["batch_size"]), strict=True))


def make_step(job: Job, batches: Batches, compiled: bool, tuned: bool) -> Callable[[], None]:
    """`tuned` is channels-last with the fused optimizer."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = build_model(job, input_shape(job))
    model.to(memory_format=layout)  # type: ignore[call-overload]
    optimizer = build_optimizer(job, model.parameters(), fused=tuned or None)
    stream = itertools.cycle([(x.clone(memory_format=layout), y) for x, y in batches])

    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(images), labels)

    forward = torch.compile(loss, dynamic=False) if compiled else loss

    def step() -> None:
        optimizer.zero_grad()
        forward(*next(stream)).backward()
        optimizer.step()

    return step


def steps_per_second(step: Callable[[], None], seconds: float) -> float:
    for _ in range(5):
        step()
    start = time.perf_counter()
    steps = 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        steps += 1
    return steps / elapsed


def main() -> None:
    # Before any thread starts, so that all of them inherit it.
    torch.set_flush_denormal(True)
    torch.set_num_threads(int(sys.argv[2]))
    job = load_job(Path(sys.argv[1]))
    batches = load_batches(job, Path(sys.argv[3]) if len(sys.argv) > 3 else None)
    variants = {
        "eager": make_step(job, batches, compiled=False, tuned=False),
        "eager+tuned": make_step(job, batches, compiled=False, tuned=True),
        "compiled": make_step(job, batches, compiled=True, tuned=False),
        "compiled+tuned": make_step(job, batches, compiled=True, tuned=True),
    }
    for step in variants.values():
        steps_per_second(step, 0.2)
    print(*variants, flush=True)
    for line in sys.stdin:
        name, seconds = line.split()
        print(steps_per_second(variants[name], float(seconds)) * job["batch_size"], flush=True)


if __name__ == "__main__":
    main()
