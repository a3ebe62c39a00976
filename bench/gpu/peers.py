"""Times PyTorch's training step on a job of the GPU bundle, in true fp32 or under bf16 autocast."""

import argparse
import functools
import itertools
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bench import torch_model
from bench.torch_model import Job

Batch = tuple[torch.Tensor, torch.Tensor]
Step = Callable[[], None]
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_BATCHES = 16


def _language_model(job: Job) -> Any:
    import transformers

    # Once compiled, "sdpa" gets a mask, which rules flash attention out. Under another name the
    # same function gets none, and is causal.
    transformers.AttentionInterface.register("causal", transformers.AttentionInterface()["sdpa"])
    config = transformers.AutoConfig.from_pretrained(Path(job["model"]["config"]).parent)
    config.use_cache = False
    lora = job["model"].get("lora")
    model: Any = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="causal", dtype=torch.bfloat16 if lora else torch.float32
    )
    # GPT-2 would otherwise log a warning, which breaks the compiled graph.
    model.loss_type = "ForCausalLM"
    if lora:
        import peft

        # PEFT keeps the adapters in fp32.
        adapters = peft.LoraConfig(
            r=lora["r"], lora_alpha=lora["alpha"], target_modules=lora["targets"]
        )
        model = peft.get_peft_model(model, adapters)
    return model


def _token_batches(job: Job, one_shape: bool) -> list[Batch]:
    """Padding comes last, where causal attention needs no mask for it."""
    file, size = Path(job["data"]["path"]), job["batch_size"]
    samples = []
    for line in file.read_text().splitlines()[: _BATCHES * size]:
        record = json.loads(line) if file.suffix == ".jsonl" else {"prompt": "", "completion": line}
        asked, learnt = (
            [int(word[1:]) for word in record[key].split()] for key in ("prompt", "completion")
        )
        samples.append((asked + learnt, [-100] * len(asked) + learnt))
    samples.sort(key=lambda sample: len(sample[0]))
    batches = []
    for part in itertools.batched(samples, size):
        length = job["data"]["max_length"] if one_shape else len(part[-1][0])
        ids, labels = (
            torch.tensor([it[index] + [fill] * (length - len(it[index])) for it in part])
            for index, fill in enumerate((0, -100))
        )
        batches.append((ids, labels))
    return batches


class Trainer:
    """A model, its fused optimizer, and a few batches that are already on the device."""

    def __init__(self, job: Job, device: str, layout: torch.memory_format, mode: str) -> None:
        self._job, self._device = job, device
        if "config" in job["model"]:
            self._model = _language_model(job).to(device).train()
            batches = _token_batches(job, one_shape=mode != "eager")
        else:
            synthetic, size = job["data"].get("synthetic"), job["batch_size"]
            shape = synthetic["shape"] if synthetic else torch_model.input_shape(job)
            self._model = torch_model.build_model(job, shape).to(device)
            self._model.to(memory_format=layout)
            images = (torch.randn(size, *shape, device=device) for _ in range(_BATCHES))
            batches = [(it.to(memory_format=layout), torch.randint(10, (size,))) for it in images]
        self._batches = itertools.cycle([(x.to(device), y.to(device)) for x, y in batches])
        self._trained = [it for it in self._model.parameters() if it.requires_grad]
        settings = dict(job["optimizer"])
        self._clip_norm = settings.pop("clip_norm", None)
        options = {} if settings["kind"] == "sgd" else {"capturable": mode == "whole graph"}
        self._optimizer = torch_model.build_optimizer(
            {"optimizer": settings}, self._trained, fused=True, **options
        )

    def loss(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        in_bf16 = self._job.get("precision") == "bf16"
        # Its cache of cast weights cannot be captured in a graph.
        with torch.autocast(self._device, torch.bfloat16, in_bf16, cache_enabled=False):
            if "config" not in self._job["model"]:
                return nn.functional.cross_entropy(self._model(inputs), labels)
            loss: torch.Tensor = self._model(input_ids=inputs, labels=labels).loss
            return loss

    def step(self, loss: Loss) -> None:
        self._optimizer.zero_grad()
        loss(*next(self._batches)).backward()
        if self._clip_norm:
            nn.utils.clip_grad_norm_(self._trained, self._clip_norm)
        self._optimizer.step()


class WholeGraph:
    """The whole step with its optimizer as one CUDA graph.

    It replays one batch, so it does not even pay for a copy.
    """

    def __init__(self, step: Step) -> None:
        # The graph points into its trainer's tensors.
        self._step = step
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            step()

    def __call__(self) -> None:
        self._graph.replay()


def _step_of(job: Job, device: str, layout: torch.memory_format, mode: str) -> Step:
    trainer = Trainer(job, device, layout, mode)
    if mode == "eager":
        return functools.partial(trainer.step, trainer.loss)
    # On the CPU this is a rehearsal, which traces the same graphs and spares their C++ compiler.
    backend = "inductor" if device == "cuda" else "aot_eager"
    loss = torch.compile(trainer.loss, dynamic=False, backend=backend)
    step = functools.partial(trainer.step, loss)
    return WholeGraph(step) if mode == "whole graph" else step


def _layouts(job: Job) -> list[torch.memory_format]:
    # Tensor cores make channels-last the faster for the large models, and each is slow to compile.
    if "synthetic" in job["data"]:
        return [torch.channels_last]
    convolves = any("conv2d" in layer for layer in job["model"].get("layers", []))
    return [torch.contiguous_format, *[torch.channels_last] * convolves]


def _seconds_per_step(step: Step, device: str, seconds: float) -> float:
    """The median of five rounds, each of whole passes over the batches."""

    def timed(passes: int) -> float:
        start = time.perf_counter()
        for _ in range(passes * _BATCHES):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / passes

    timed(1)
    passes = max(1, round(seconds / 5 / timed(1)))
    return statistics.median(timed(passes) for _ in range(5)) / _BATCHES


def _measure(job: Job, arguments: argparse.Namespace, mode: str) -> dict[str, Any]:
    device, start, times = arguments.device, time.perf_counter(), []
    for layout in _layouts(job):
        step = _step_of(job, device, layout, mode)
        if arguments.only_compile:
            step()
        else:
            times.append(_seconds_per_step(step, device, arguments.seconds))
    if arguments.only_compile:
        return {"compile_seconds": time.perf_counter() - start}
    return {"step_seconds": min(times)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each way to take a step")
    parser.add_argument("--only-compile", action="store_true", help="fills the compiler's cache")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    # PyTorch may time its kernels, and take ones that are not deterministic.
    torch.backends.cudnn.benchmark = not arguments.only_compile
    torch._dynamo.config.recompile_limit = 64
    torch.manual_seed(0)

    job = json.loads(arguments.job.read_text())
    # A capture that fails can spoil the process, so it comes last.
    modes = ["eager", "compiled", *["whole graph"] * (arguments.device == "cuda")]
    failed = False
    for mode in ["compiled"] if arguments.only_compile else modes:
        try:
            print(json.dumps({"mode": mode, **_measure(job, arguments, mode)}), flush=True)
        except Exception:
            traceback.print_exc()
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
