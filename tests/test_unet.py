"""The U-Net beside a twin in PyTorch, and masks under transforms."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.arrays import assert_same_logits, exported_output
from tests.harness import ROOT, refusal, result, run, run_json, write_job
from tests.probe import run_probe
from tests.test_zoo import make_lively
from tests.torch_steps import assert_same_update, torch_step

CLASSES = 3


def write_masked(count, height, width):
    """A pixel's brightest channel is its class."""
    masks = np.random.default_rng(0).integers(CLASSES, size=(count, height, width), dtype=np.uint8)
    noise = np.random.default_rng(1).integers(100, size=(*masks.shape, 3), dtype=np.uint8)
    images = 150 * np.eye(3, dtype=np.uint8)[masks] + noise
    for folder, arrays in (("images", images), ("masks", masks)):
        Path("data", folder).mkdir(parents=True)
        for index, array in enumerate(arrays):
            Image.fromarray(array).save(f"data/{folder}/{index}.png")
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255, torch.from_numpy(masks).long()


def unet_job(model, data=None, **changes):
    settings = {
        "task": "segmentation",
        "model": model,
        "data": {"path": "data", "holdout": 0, "shuffle": False} | (data or {}),
        "optimizer": {"kind": "sgd", "lr": 0.1},
        "batch_size": 8,
        "shard_size": 3,
        "epochs": 1,
    }
    return write_job("job.yaml", **settings | changes)


class Block(nn.Sequential):
    def __init__(self, inputs, width):
        super().__init__()
        for name, channels in (("conv1", inputs), ("conv2", width)):
            conv = nn.Conv2d(channels, width, 3, padding=1, bias=False)
            self.add_module(name, nn.Sequential(conv, nn.BatchNorm2d(width), nn.ReLU()))


class Twin(nn.Module):
    def __init__(self, widths=None, encoder=None):
        super().__init__()
        if encoder:
            self.encoder = torchvision.models.get_model(encoder)
            del self.encoder.fc
            blocks = [(768, 256), (384, 128), (192, 64), (128, 32), (32, 16)]
        else:
            self.encoder = nn.ModuleList(map(Block, [3, *widths], widths))
            blocks = [(widths[i] + widths[i + 1], widths[i]) for i in range(len(widths) - 1)][::-1]
        self.decoder = nn.ModuleDict({"blocks": nn.ModuleList(Block(*it) for it in blocks)})
        self.segmentation_head = nn.Sequential(nn.Conv2d(blocks[-1][1], CLASSES, 3, padding=1))

    def levels(self, x):
        net = self.encoder
        if isinstance(net, nn.ModuleList):
            for index, block in enumerate(net):
                yield (x := block(functional.max_pool2d(x, 2, ceil_mode=True) if index else x))
            return
        yield x[:, :0]
        yield (x := net.bn1(net.conv1(x)).relu())
        x = net.maxpool(x)
        for layer in (net.layer1, net.layer2, net.layer3, net.layer4):
            yield (x := layer(x))

    def forward(self, images):
        *levels, x = self.levels(images)
        for block, level in zip(self.decoder.blocks, reversed(levels), strict=True):
            x = block(torch.cat([functional.interpolate(x, level.shape[2:]), level], 1))
        return self.segmentation_head(x)


@pytest.mark.parametrize(
    ("design", "size", "tolerance"),
    [({"widths": [4, 6, 8]}, (13, 18), 8e-3), ({"encoder": "resnet18"}, (45, 66), 4e-2)],
    ids=["plain", "resnet18"],
)
def test_a_step_and_the_export_are_the_twins(design, size, tolerance):
    torch.manual_seed(0)
    images, masks = write_masked(8, *size)
    twin = Twin(**design)
    make_lively(twin, images)
    save_file(twin.state_dict(), "start.safetensors")
    start = copy.deepcopy(twin.double().state_dict())
    job = unet_job({"arch": "unet", "weights": "start.safetensors"} | design, loss={"dice": 0})
    summary = run_json("train", job, "--out=run")

    loss = torch_step(twin, torch.optim.SGD(twin.parameters(), 0.1), images.double(), masks, 3)
    assert summary["train_loss"] == pytest.approx(loss, rel=1e-4)
    ours = load_file("run/model.safetensors")
    assert_same_update(start, ours, twin.state_dict(), tolerance)
    twin.float().load_state_dict(ours)
    assert_same_logits(exported_output("run", images), twin.eval()(images))


def test_a_pretrained_resnet_becomes_the_encoder():
    write_masked(2, 40, 36)
    resnet = torchvision.models.resnet18().state_dict()
    Path("saved").mkdir()
    save_file(resnet, "saved/model.safetensors")
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.1, 0.2, 0.3]}}
    Path("saved/config.json").write_text(json.dumps(config))
    job = unet_job({"pretrained": "saved", "freeze": "encoder"})
    summary = run_json("train", job, "--out=run")
    ours = load_file("run/model.safetensors")
    for name in filter(lambda name: not name.startswith("fc."), resnet):
        assert torch.equal(ours[f"encoder.{name}"], resnet[name]), name
    recorded = Path("run/job.yaml").read_text()
    assert "[0.1, 0.2, 0.3]" in recorded
    assert "crop" not in recorded
    assert result(run_json("train", "run/job.yaml")) == result(summary)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"arch": "unet", "encoder": "resnet18", "widths": [8]}, "widths or an encoder"),
        ({"arch": "unet", "pretrained": True}, "needs model.encoder"),
        ({"arch": "resnet18", "encoder": "resnet18"}, "model.encoder"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(model, message):
    write_masked(2, 8, 8)
    assert message in refusal("train", unet_job(model))


def load(*transforms, count=1):
    data = {"path": str(Path("data").resolve()), "holdout": 0, "transforms": transforms}
    job = {"task": "segmentation", "model": "unet", "data": data}
    loaded = run_probe("load", job=job, count=count)
    return torch.stack(loaded[:count]), torch.stack(loaded[count:])[..., 0]


EXACT = v2.InterpolationMode.NEAREST_EXACT


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"resize": [10, 50]}, v2.Resize([10, 50], EXACT)),
        ({"pad": [1, 2, 3, 4]}, v2.Pad([1, 2, 3, 4], -1)),
        ({"center_crop": 12}, v2.CenterCrop(12)),
        ({"random_horizontal_flip": 1}, v2.RandomHorizontalFlip(1)),
        ({"random_vertical_flip": 1}, v2.RandomVerticalFlip(1)),
        (
            {"random_rotation": {"degrees": [25, 25], "interpolation": "bilinear", "fill": 1}},
            v2.RandomRotation([25, 25], fill=-1),
        ),
        ({"color_jitter": {"brightness": 0.5, "hue": 0.3}}, v2.Identity()),
        ({"random_erasing": 1}, v2.Identity()),
        ("grayscale", v2.Identity()),
        ({"normalize": {"mean": 0.5, "std": 2}}, v2.Identity()),
    ],
    ids=str,
)
def test_a_mask_is_transformed_as_torchvision_does_it(ours, theirs):
    _, masks = write_masked(1, 17, 23)
    wanted = theirs(tv_tensors.Image(masks.float()))
    assert torch.equal(load(ours)[1], wanted.as_subclass(torch.Tensor))


@pytest.mark.parametrize(
    ("transform", "least"),
    [
        ({"random_resized_crop": {"size": 64, "scale": [0.1, 0.5]}}, 100),
        ({"random_crop": {"size": 12, "padding": 4}}, 100),
        # Five of their fourteen operations move pixels.
        ({"rand_augment": {"num_ops": 1}}, 30),
        ("trivial_augment", 25),
    ],
    ids=str,
)
def test_a_mask_stays_on_its_image(transform, least):
    write_masked(1, 17, 23)
    _, (unmoved,) = load("identity")
    images, masks = load(transform, count=100)
    moved = 0
    for image, mask in zip(images, masks, strict=True):
        if torch.equal(mask, unmoved):
            continue
        moved += 1
        assert torch.equal(mask == -1, image.sum(-1) == 0)
        # Resizing blends the pixels where classes meet.
        assert (image.argmax(-1) == mask)[mask >= 0].float().sum() >= 0.75 * (mask >= 0).sum()
    assert moved >= least


def test_a_mask_of_another_size_is_named():
    write_masked(2, 8, 8)
    Image.new("L", (9, 8)).save("data/masks/1.png")
    errors = run("train", unet_job({"arch": "unet", "widths": [4]}), code=2).stderr
    assert "1.png: is 8 pixels wide and 8 high, but its mask is 9 wide and 8 high" in errors


def test_random_transforms_give_the_same_bits_on_any_number_of_workers():
    write_masked(8, 20, 20)
    transforms = [
        {"random_resized_crop": 16},
        "random_vertical_flip",
        {"random_rotation": {"degrees": 30, "interpolation": "bilinear"}},
        "rand_augment",
        "trivial_augment",
    ]
    data = {"train_transforms": transforms, "shuffle": True}
    job = unet_job({"arch": "unet", "widths": [4, 8]}, data, epochs=4)
    alone = result(run_json("train", job))
    assert result(run_json("train", job, "--workers=3")) == alone
    assert result(run_json("train", job, "--set=data.train_transforms=[center_crop: 16]")) != alone


@pytest.mark.full
@pytest.mark.plain_build
def test_the_example_finds_the_membranes(real_data):
    path = real_data("masks/membrane")
    job = ROOT / "examples/segmentation.yaml"
    summary = run_json("train", job, f"--set=data.path={path}", "--set=device=cpu", timeout=1200)
    assert summary["eval"]["miou"] >= 0.75
