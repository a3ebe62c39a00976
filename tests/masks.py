"""A few images with masks, and a model of two convolutions for them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from tests.harness import write_job

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(256, size=(7, 10, 14, 3), dtype=np.uint8)
MASKS = IMAGES.argmax(3).astype(np.uint8)
# So that the shards have unlike numbers of pixels to learn.
MASKS[:2, :7] = MASKS[5, :, :3] = 255
INPUTS = torch.from_numpy(IMAGES).permute(0, 3, 1, 2).double() / 255
PALETTE = np.zeros((256, 3), np.uint8)
PALETTE[[1, 2, 255]] = (0, 128, 0), (128, 0, 0), (224, 224, 192)


def write_pairs(root="pairs", image="images/{}.png", mask="masks/{}.png", masks=MASKS):
    for index, arrays in enumerate(zip(IMAGES, masks, strict=True)):
        for name, array in zip((image, mask), arrays, strict=True):
            file = Path(root, name.format(index))
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(file)
    return root


def twin():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.Tanh(), nn.Conv2d(6, 3, 1))
    module[0].weight.data *= 8
    save_file(module.state_dict(), "start")
    return module.double()


def mask_job(path, data=None, **changes):
    first = {"conv2d": {"out_channels": 6, "kernel_size": 3, "padding": 1}}
    last = {"conv2d": {"out_channels": 3, "kernel_size": 1}}
    twin()
    settings = {
        "task": "segmentation",
        "model": {"layers": [first, "tanh", last], "weights": "start"},
        "data": {"path": path, "holdout": 0, "shuffle": False} | (data or {}),
        "optimizer": {"kind": "sgd", "lr": 0.5},
        "batch_size": 7,
        "shard_size": 3,
        "epochs": 1,
    }
    return write_job("job.yaml", **settings | changes)
