"""PyTorch's side of the benchmark of captured models. It speaks as peer.py does."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from bench.modules import CASES
from bench.peer import steps_per_second


def make_step(name: str, compiled: bool) -> tuple[Callable[[], None], int]:
    """And the batch's size. Images are channels-last, and the optimizer is the fused one."""
    case = CASES[name]()
    module = case.module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    layouts = {4: torch.channels_last}
    batch = {
        key: it.clone(memory_format=layouts.get(it.dim(), torch.contiguous_format))
        for key, it in case.batch.items()
    }
    optimizer = torch.optim.AdamW(module.parameters(), 1e-5, fused=True)

    def loss() -> Any:
        output = module(**batch)
        return getattr(output, "loss", output)

    forward = torch.compile(loss, dynamic=False) if compiled else loss

    def step() -> None:
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    step()
    return step, len(next(iter(batch.values())))


def main() -> None:
    torch.set_flush_denormal(True)
    torch.set_num_threads(int(sys.argv[2]))
    variants = {
        it: make_step(sys.argv[1], "compiled" in it) for it in ("eager+tuned", "compiled+tuned")
    }
    print(*variants, flush=True)
    for line in sys.stdin:
        name, seconds = line.split()
        step, samples = variants[name]
        print(steps_per_second(step, float(seconds)) * samples, flush=True)


if __name__ == "__main__":
    main()
