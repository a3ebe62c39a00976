"""A job file as PyTorch objects, for the benchmark and the tests to compare lockstep with."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torchvision
import yaml
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

Job = dict[str, Any]
Shape = tuple[int, int, int]


def load_job(path: Path) -> Job:
    job: Job = yaml.safe_load(path.read_text())
    return job


def _entries(items: list[Any]) -> list[tuple[str, dict[str, Any]]]:
    return [(item, {}) if isinstance(item, str) else next(iter(item.items())) for item in items]


def transform(job: Job, images: torch.Tensor) -> torch.Tensor:
    """Applies the job's transforms to a batch with pixels in 0..1."""
    for kind, options in _entries(job["data"].get("transforms", [])):
        if kind == "pad":
            images = nn.functional.pad(images, [options["padding"]] * 4)
        else:
            mean, std = (images.new_tensor(options[key]).view(-1, 1, 1) for key in ("mean", "std"))
            images = (images - mean) / std
    return images


def input_shape(job: Job, raw: Shape = (1, 28, 28)) -> Shape:
    channels, height, width = transform(job, torch.zeros(1, *raw)).shape[1:]
    return channels, height, width


def _layer(kind: str, options: dict[str, Any], example: torch.Tensor) -> nn.Module:
    width = example.shape[1]
    match kind:
        case "conv2d":
            return nn.Conv2d(width, **options)
        case "linear":
            return nn.Linear(width, **options)
        case "batch_norm":
            return (nn.BatchNorm2d if example.dim() == 4 else nn.BatchNorm1d)(width, **options)
        case "relu":
            return nn.ReLU(inplace=True)
        case "max_pool2d":
            return nn.MaxPool2d(**options)
        case "dropout":
            return nn.Dropout(**options)
        case "flatten":
            return nn.Flatten()
        case "log_softmax":
            # The loss applies it.
            return nn.Identity()
    raise ValueError(f"unknown layer {kind}")


def build_model(job: Job, shape: Shape) -> nn.Module:
    if arch := job["model"].get("arch"):
        named: nn.Module = torchvision.models.get_model(arch)
        return named
    model = nn.Sequential()
    example = torch.zeros(1, *shape)
    for kind, options in _entries(job["model"]["layers"]):
        model.append(_layer(kind, options, example))
        with torch.no_grad():
            example = model[-1].eval()(example)
    return model.train()


def build_optimizer(
    job: Job, parameters: Iterable[torch.Tensor], **options: Any
) -> torch.optim.Optimizer:
    for key, value in job["optimizer"].items():
        # YAML 1.1 reads 3e-4 as text.
        options[key] = float(value) if isinstance(value, str) and key != "kind" else value
    kinds = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    optimizer: torch.optim.Optimizer = kinds[options.pop("kind")](parameters, **options)
    return optimizer


def _conv_backward_flops(
    dy: torch.Size, _x: torch.Size, weight: torch.Size, *rest: Any, **_result: Any
) -> int:
    """PyTorch's own count of the weights' gradient overlooks groups."""
    wants_dx, wants_dweight, _ = rest[-1]
    return 2 * dy.numel() * weight[1:].numel() * int(wants_dx + wants_dweight)


def flops_per_sample(job: Job) -> float:
    """Of the products of a forward and a backward pass."""
    synthetic = job["data"].get("synthetic")
    shape = synthetic["shape"] if synthetic else input_shape(job)
    model = build_model(job, input_shape(job)).to("meta")
    formulas = {torch.ops.aten.convolution_backward: _conv_backward_flops}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        model(torch.zeros(2, *shape, device="meta")).sum().backward()
    return float(counter.get_total_flops()) / 2
