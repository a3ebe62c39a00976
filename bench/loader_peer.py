"""torchvision's DataLoader with the ImageNet training transforms. It speaks as peer.py does."""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

BATCH = 32
MOMENTS = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def pipeline(version: Any, *to_floats: Any) -> Any:
    crop_and_flip = [version.RandomResizedCrop(224), version.RandomHorizontalFlip()]
    return version.Compose([*crop_and_flip, *to_floats, version.Normalize(*MOMENTS)])


def decode(path: str) -> Any:
    return io.decode_image(path, io.ImageReadMode.RGB)


VARIANTS: dict[str, tuple[Callable[[str], Any], Any]] = {
    "pillow": (datasets.folder.pil_loader, pipeline(transforms, transforms.ToTensor())),
    "tensors": (decode, pipeline(v2, v2.ToDtype(torch.float32, scale=True))),
}


def images_per_second(variant: str, folder: str, workers: int, seconds: float) -> float:
    load, transform = VARIANTS[variant]
    images = datasets.ImageFolder(folder, transform, loader=load)
    # One endless epoch, so that the workers never wait at an epoch's end.
    sampler = RandomSampler(images, replacement=True, num_samples=1 << 30)
    batches = iter(DataLoader(images, BATCH, sampler=sampler, num_workers=workers))
    for _ in range(4 * workers):
        next(batches)
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < seconds:
        count += sum(len(next(batches)[1]) for _ in range(workers))
    return count / spent


def main() -> None:
    print(*VARIANTS, flush=True)
    for line in sys.stdin:
        name, seconds = line.split()
        print(images_per_second(name, sys.argv[1], int(sys.argv[2]), float(seconds)), flush=True)


if __name__ == "__main__":
    main()
