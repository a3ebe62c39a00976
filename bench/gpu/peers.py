"""How PyTorch can take a training step on a GPU, in true fp32 or under bf16 autocast."""

import itertools
import time
from collections.abc import Callable

import torch
from torch import nn

from bench import torch_model
from bench.torch_model import Job

Step = Callable[[], None]
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def configure() -> None:
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    # PyTorch may time its kernels, and take ones that are not deterministic.
    torch.backends.cudnn.benchmark = True
    # Every model is compiled from the same function, a few times over.
    torch._dynamo.config.recompile_limit = 64


class _Trainer:
    """A model, its fused optimizer, and a few batches that are already on the GPU."""

    def __init__(self, job: Job, layout: torch.memory_format, capturable: bool = False) -> None:
        shape = (3, 224, 224) if "arch" in job["model"] else torch_model.input_shape(job)
        self.bf16 = job.get("precision") == "bf16"
        self.model = torch_model.build_model(job, shape).cuda()
        self.model.to(memory_format=layout)  # type: ignore[call-overload]
        options = {"capturable": capturable} if job["optimizer"]["kind"] != "sgd" else {}
        self.optimizer = torch_model.build_optimizer(
            job, self.model.parameters(), fused=True, **options
        )
        size = job["batch_size"]
        self.batches = itertools.cycle(
            [
                (
                    torch.randn(size, *shape, device="cuda").to(memory_format=layout),
                    torch.randint(10, (size,), device="cuda"),
                )
                for _ in range(16)
            ]
        )

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        # Its cache of cast weights cannot be captured in a graph.
        with torch.autocast("cuda", torch.bfloat16, self.bf16, cache_enabled=False):
            return nn.functional.cross_entropy(self.model(images), labels)

    def step(self, loss: Loss) -> None:
        self.optimizer.zero_grad()
        loss(*next(self.batches)).backward()
        self.optimizer.step()


def eager(job: Job, layout: torch.memory_format) -> Step:
    trainer = _Trainer(job, layout)
    return lambda: trainer.step(trainer.loss)


def compiled(job: Job, layout: torch.memory_format) -> Step:
    """torch.compile with its own CUDA graphs, one forward and one backward."""
    trainer = _Trainer(job, layout)
    loss = torch.compile(trainer.loss, mode="reduce-overhead", dynamic=False)

    def step() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        trainer.step(loss)

    return step


class WholeGraph:
    """torch.compile, and then the whole step with its optimizer captured as one CUDA graph.

    It replays one batch, so it does not even pay for a copy.
    """

    def __init__(self, job: Job, layout: torch.memory_format) -> None:
        # The graph points into the trainer's tensors.
        self._trainer = _Trainer(job, layout, capturable=True)
        loss = torch.compile(self._trainer.loss, dynamic=False)
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._trainer.step(loss)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._trainer.step(loss)

    def __call__(self) -> None:
        self._graph.replay()


PEERS: dict[str, Callable[[Job, torch.memory_format], Step]] = {
    "eager": eager,
    "compiled": compiled,
    "whole graph": WholeGraph,
}


def seconds_per_step(step: Step, seconds: float) -> float:
    for _ in range(20):
        step()
    torch.cuda.synchronize()
    start = time.perf_counter()
    steps = 0
    while time.perf_counter() - start < seconds:
        burst = min(200, max(10, steps))
        for _ in range(burst):
            step()
        steps += burst
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


def in_faster_layout(peer: str, job: Job) -> Step:
    # Tensor cores make channels-last the faster for a ResNet, and each is slow to compile.
    layouts = [torch.channels_last if "arch" in job["model"] else torch.contiguous_format]
    if any("conv2d" in layer for layer in job["model"].get("layers", [])):
        layouts.append(torch.channels_last)
    steps = [PEERS[peer](job, layout) for layout in layouts]
    return min(steps, key=lambda step: seconds_per_step(step, 0.2))
