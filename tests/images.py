"""Makes small sets of images, whose classes a model can tell apart by colour."""

import io
import tarfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.harness import write_job

COLOURS = {"blue": (40, 60, 200), "green": (50, 190, 60), "red": (210, 50, 40)}
SMALL_MODEL = {
    "layers": [
        {"conv2d": {"out_channels": 8, "kernel_size": 3, "stride": 2}},
        "batch_norm",
        "relu",
        "flatten",
        {"linear": {"out_features": 3}},
    ]
}


def image(name="red", seed=0, size=(12, 12)):
    noise = np.random.default_rng([seed, *COLOURS[name]]).integers(-40, 41, (*size[::-1], 3))
    return Image.fromarray((noise + COLOURS[name]).astype(np.uint8))


def write_classes(folder, count=8, names=COLOURS, first=0, size=(12, 12), extension="png"):
    """Returns each file with its class, in the order in which lockstep lists them."""
    written = []
    for name in names:
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for seed in range(first, first + count):
            written.append((Path(folder, name, f"{seed:03}.{extension}"), name))
            image(name, seed, size).save(written[-1][0])
    return written


def write_shard(path, written, **options):
    with tarfile.open(path, "w", **options) as archive:
        for file, name in written:
            key = f"{'long-' * 30}/{name}{file.stem}"
            label = str(list(COLOURS).index(name)).encode()
            for extension, data in (("cls", label), ("json", b"{}"), ("png", file.read_bytes())):
                member = tarfile.TarInfo(f"{key}.{extension}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def image_job(path, data=None, **changes):
    settings = {"model": SMALL_MODEL, "batch_size": 12, "shard_size": 4, "epochs": 2}
    return write_job(
        "job.yaml", **settings | {"data": {"path": str(path)} | (data or {})} | changes
    )


def as_batch(written):
    images = np.stack([Image.open(file).convert("RGB") for file, _ in written])
    labels = [list(COLOURS).index(name) for _, name in written]
    return torch.from_numpy(images).permute(0, 3, 1, 2).double() / 255, torch.tensor(labels)
