"""PyTorch's side of shapes.py. It speaks as peer.py does, with a shape after the seconds."""

import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

LAYOUTS = {"plain": torch.contiguous_format, "channels-last": torch.channels_last}


def make_passes(sizes: list[int], layout: torch.memory_format) -> Callable[[], object]:
    layer: Callable[..., torch.Tensor] = functional.linear
    if len(sizes) == 3:
        samples, inputs, outputs = sizes
        x, weight = torch.randn(samples, inputs), torch.randn(outputs, inputs)
    else:
        samples, side, inputs, outputs, kernel, stride = sizes
        x = torch.randn(samples, inputs, side, side).to(memory_format=layout)
        weight = torch.randn(outputs, inputs, kernel, kernel).to(memory_format=layout)
        layer = partial(functional.conv2d, stride=stride, padding=kernel // 2)
    operands = [tensor.requires_grad_() for tensor in (x, weight, torch.randn(outputs))]
    dy = torch.randn_like(layer(*operands))
    return lambda: torch.autograd.grad(layer(*operands), operands, dy)


def main() -> None:
    torch.set_flush_denormal(True)
    torch.set_num_threads(int(sys.argv[1]))
    print(*LAYOUTS, flush=True)
    for line in sys.stdin:
        name, seconds, sizes = line.split()
        passes = make_passes([int(size) for size in sizes.split(",")], LAYOUTS[name])
        passes()
        rounds, start = 0, time.perf_counter()
        while rounds < 2 or time.perf_counter() - start < float(seconds):
            passes()
            rounds += 1
        print(rounds / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
