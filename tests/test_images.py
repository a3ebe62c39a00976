"""Decoding beside Pillow, and transforms beside torchvision."""

import io
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms import v2

from tests.images import SMALL_MODEL
from tests.probe import run_probe


def by_pillow(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I"):
        # Pillow clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return torch.from_numpy(np.array(image.convert("RGB")))


def assert_decodes_as_pillow(data, name):
    theirs = by_pillow(data).int()
    height, width, _ = theirs.shape
    file = {"0": torch.frombuffer(bytearray(data), dtype=torch.uint8)}
    (whole,) = run_probe("decode", file, box=(0, height, 0, width))
    assert (whole - theirs).abs().max() <= (3 if data.startswith(b"\xff\xd8") else 1), name
    top, bottom, left, right = height // 3, height - height // 4, width // 2, width - width // 5
    (part,) = run_probe("decode", file, box=(top, bottom, left, right))
    assert torch.equal(part, whole[top:bottom, left:right]), name


def scene(width=97, height=75):
    random = np.random.default_rng(0)
    coarse = Image.fromarray(random.integers(256, size=(9, 11, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return Image.fromarray((0.8 * smooth + random.integers(50, size=smooth.shape)).astype(np.uint8))


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("kind", ["png", "jpeg"])
@pytest.mark.full
def test_real_files_decode_as_pillow_decodes_them(real_data, kind):
    files = sorted(real_data(f"formats/{kind}").iterdir())
    assert files
    for file in files:
        assert_decodes_as_pillow(file.read_bytes(), file.name)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"format": "JPEG"}),
        ("RGB", {"format": "JPEG", "progressive": True, "subsampling": 1}),
        ("CMYK", {"format": "JPEG"}),
        ("L", {"format": "JPEG"}),
        ("P", {"format": "PNG"}),
        ("LA", {"format": "PNG"}),
        ("RGB", {"format": "WEBP"}),
        ("RGB", {"format": "TIFF"}),
        ("RGBA", {"format": "WEBP", "lossless": True}),
    ],
    ids=str,
)
def test_every_orientation_is_made_upright(mode, options):
    for orientation in range(1, 9):
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x0112] = orientation
        scene().convert(mode).save(file, exif=exif, **options)
        assert_decodes_as_pillow(file.getvalue(), orientation)


@pytest.fixture
def load():
    """Gives the scene after some transforms, channels first, as often as is asked."""
    for name in "ab":
        Path("data", name).mkdir(parents=True)
        scene().save(f"data/{name}/scene.png")

    def transformed(*transforms, count=1):
        data = {"path": str(Path("data").resolve()), "holdout": 0, "transforms": transforms}
        images = run_probe("load", job={"model": SMALL_MODEL, "data": data}, count=count)
        return torch.stack(images).permute(0, 3, 1, 2)

    return transformed


def scene_tensor():
    return v2.functional.pil_to_tensor(scene()) / 255


BILINEAR, BICUBIC = v2.InterpolationMode.BILINEAR, v2.InterpolationMode.BICUBIC
SAME_TRANSFORMS = [
    ({"resize": 32}, v2.Resize(32)),
    ({"resize": [130, 20]}, v2.Resize([130, 20])),
    ({"resize": {"size": 41, "interpolation": "bicubic"}}, v2.Resize(41, BICUBIC)),
    ({"center_crop": [32, 30]}, v2.CenterCrop([32, 30])),
    ({"center_crop": 90}, v2.CenterCrop(90)),
    ({"random_horizontal_flip": 1}, v2.RandomHorizontalFlip(1)),
    ({"random_vertical_flip": 1}, v2.RandomVerticalFlip(1)),
    (
        {"random_rotation": {"degrees": [-200, -200], "interpolation": "bilinear", "fill": 0.3}},
        v2.RandomRotation([-200, -200], BILINEAR, fill=0.3),
    ),
    (
        {"random_rotation": {"degrees": [33, 33], "interpolation": "bilinear"}},
        v2.RandomRotation([33, 33], BILINEAR),
    ),
    ({"random_rotation": [290, 290]}, v2.RandomRotation([290, 290])),
    ("grayscale", v2.Grayscale()),
    ({"grayscale": 3}, v2.Grayscale(3)),
    *(
        ({"color_jitter": {name: [amount] * 2}}, v2.ColorJitter(**{name: [amount] * 2}))
        for name, amount in [
            ("brightness", 1.4),
            ("contrast", 1.7),
            ("saturation", 0.4),
            ("hue", -0.2),
        ]
    ),
]


@pytest.mark.parametrize(("ours", "theirs"), SAME_TRANSFORMS, ids=str)
@pytest.mark.parametrize("before", [[], [{"pad": 0}]], ids=["first", "later"])
def test_a_transform_is_torchvisions(load, before, ours, theirs):
    got = load(*before, ours)[0].clamp(0, 1)
    torch.testing.assert_close(got, theirs(scene_tensor()).clamp(0, 1), rtol=0, atol=2e-5)


def outcomes(policy, image, bins):
    """All that one of torchvision's operations can make of the image."""
    for name, (magnitudes, signed) in policy._AUGMENTATION_SPACE.items():
        magnitudes = magnitudes(policy.num_magnitude_bins, *image.shape[1:])
        for size in [0] if magnitudes is None else magnitudes[bins].tolist():
            for magnitude in {size, -size if signed else size}:
                result = policy._apply_image_or_video_transform(
                    image, name, magnitude, policy.interpolation, policy._fill
                )
                yield (name, magnitude), result


@pytest.mark.parametrize(
    ("before", "ours", "theirs", "bins"),
    [
        ([], {"rand_augment": {"num_ops": 1}}, v2.RandAugment(), [9]),
        (
            ["grayscale"],
            {"rand_augment": {"num_ops": 1, "magnitude": 23, "interpolation": "bilinear"}},
            v2.RandAugment(interpolation=BILINEAR),
            [23],
        ),
        (
            [],
            {"trivial_augment": {"num_magnitude_bins": 4, "interpolation": "bilinear", "fill": 1}},
            v2.TrivialAugmentWide(4, BILINEAR, fill=1),
            [0, 1, 2, 3],
        ),
    ],
    ids=["nearest", "grey", "trivial"],
)
def test_each_operation_of_a_policy_is_torchvisions(load, before, ours, theirs, bins):
    before = [{"center_crop": [33, 41]}, *before]
    names, wanted = zip(*outcomes(theirs, load(*before)[0], bins), strict=True)
    wanted = torch.stack(wanted)
    drawn = load(*before, ours, count=250 * len(bins)).unique(dim=0)
    # The odd pixel lies halfway between two, where rounding decides.
    same = (
        torch.stack([((wanted - it).abs() > 2e-5).float().mean((1, 2, 3)) for it in drawn]) < 3e-3
    )
    assert [name for name, seen in zip(names, same.any(0), strict=True) if not seen] == []
    assert same.any(1).all()


def quadrant_means(images):
    return torch.nn.functional.adaptive_avg_pool2d(images, 2).flatten(1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"random_resized_crop": 8}, v2.RandomResizedCrop(8)),
        (
            {"random_resized_crop": {"size": 8, "scale": [0.7, 1], "ratio": [0.3, 0.8]}},
            v2.RandomResizedCrop(8, (0.7, 1), (0.3, 0.8)),
        ),
        ({"random_crop": {"size": 60, "padding": 20}}, v2.RandomCrop(60, 20)),
        (
            {"random_crop": {"size": [99, 40], "pad_if_needed": True}},
            v2.RandomCrop([99, 40], pad_if_needed=True),
        ),
        ("random_horizontal_flip", v2.RandomHorizontalFlip()),
        (
            {"color_jitter": {"brightness": 0.4, "contrast": 0.5, "saturation": 0.6, "hue": 0.1}},
            v2.ColorJitter(0.4, 0.5, 0.6, 0.1),
        ),
        ("random_erasing", v2.RandomErasing()),
        ({"random_vertical_flip": 0.2}, v2.RandomVerticalFlip(0.2)),
        ({"random_rotation": 50}, v2.RandomRotation(50)),
        ({"rand_augment": {"num_ops": 3, "magnitude": 20}}, v2.RandAugment(3, 20)),
        ("trivial_augment", v2.TrivialAugmentWide()),
    ],
    ids=str,
)
def test_a_random_transform_has_torchvisions_distribution(load, ours, theirs):
    count = 500
    torch.manual_seed(0)
    got = quadrant_means(load(ours, count=count))
    want = quadrant_means(torch.stack(list(map(theirs, itertools.repeat(scene_tensor(), count)))))
    # The Kolmogorov-Smirnov distance, at a level that chance reaches once in 100,000 times.
    for level in want.quantile(torch.linspace(0.02, 0.98, 49), dim=0) + 1e-4:
        distance = (got < level).float().mean(0) - (want < level).float().mean(0)
        assert distance.abs().max() < 0.156


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(
    ("kind", "modes", "options"),
    [
        ("TIFF", ["1", "L", "P", "LA", "I;16", "RGB", "RGBA", "CMYK"], {}),
        ("TIFF", ["L", "RGB"], {"compression": "tiff_lzw"}),
        ("TIFF", ["RGB"], {"big_tiff": True}),
        ("BMP", ["1", "L", "P", "RGB", "RGBA"], {}),
        ("GIF", ["L", "P"], {"interlace": False}),
        ("GIF", ["P"], {"interlace": True, "save_all": True, "append_images": [scene().rotate(9)]}),
    ],
)
def test_tiff_bmp_and_gif_decode_as_pillow_decodes_them(kind, modes, options):
    for mode in modes:
        image, file = scene().convert(mode), io.BytesIO()
        if mode == "I;16":
            image = Image.fromarray(np.asarray(scene().convert("L")).astype(np.uint16) * 251)
        if "A" in mode:
            image.putalpha(scene().convert("L"))
        image.save(file, kind, **options)
        assert_decodes_as_pillow(file.getvalue(), mode)
