"""Writes sound inputs for readers.cc to start from: python -m tests.fuzz.seeds DIR [READER...]"""

import base64
import gzip
import io
import json
import os
import re
import struct
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

import lockstep
from bench.idx import idx_bytes
from tests import language, modules
from tests.harness import LOCKSTEP, ROOT
from tests.images import image, write_classes, write_shard


def pair(labels, samples):
    return bytes([len(labels)]) + labels + samples


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def shards():
    for kind in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT):
        write_shard("shard.tar", write_classes("data", 1, ["red"], size=(2, 2)), format=kind)
        yield Path("shard.tar").read_bytes()


def parsed(task, manifest, *files):
    return task + b"\n\n".join([json.dumps({"format_version": 1} | manifest).encode(), *files])


def parsed_tables():
    features = [{"name": "x", "kind": "number"}, {"kind": "category", "categories": ["a", "b"]}]
    split = {"rows": 3, "features": features}
    cells = np.array([[1, 2, 3], [0.5, np.nan, 2], [0, 1, np.nan], [0, 1, 0]], "<f8").tobytes()
    start = {"features": [it | {"std": 2} for it in features], "targets": [{"name": "y", "std": 1}]}
    yield parsed(b"c", {"train": split, "targets": ["y"], "classes": ["p", "q"]}, cells)
    yield parsed(b"m", {"train": split | {"labels": ["p;q", "q"]}, "targets": ["y"]}, cells)
    both = {"train": split, "eval": split, "targets": ["y"]}
    yield parsed(b"r", both, cells, cells, json.dumps(start).encode())


def packed_images():
    image(size=(2, 2)).save(file := io.BytesIO(), "png")
    png = file.getvalue()
    manifest = {"train": ["a"], "eval": [""], "targets": ["y"], "notes": [], "own_eval_path": False}
    for task, classes in ((b"c", ["1", "0"]), (b"m", []), (b"r", [])):
        index = b"".join(b"0 %d %d %d\0" % (row + 1, len(png), row) for row in range(2))
        yield parsed(task, manifest | {"classes": classes}, *[index, 2 * png] * 2)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def onnx_models():
    tokens = Function(lambda x: x.reshape(x.shape[0], 18, 4))
    first_token = Function(lambda x: x[:, 0])
    pad = nn.functional.pad
    for number, body in enumerate([
        [nn.Conv2d(2, 2, 3, groups=2), nn.BatchNorm2d(2), nn.ReLU6(), nn.MaxPool2d(2)],
        [nn.GroupNorm(1, 2), nn.Dropout(), nn.PReLU(), nn.AvgPool2d(3, 2, 1), nn.GELU()],
        [Function(lambda x: torch.cat([pad(x, (1, 0))[..., ::2], x[..., [0, 2]]], 3).mean(2))],
        [Function(lambda x: torch.where(x > 0, x.flip(2), x.split(1, 1)[0].repeat(1, 2, 1, 1)))],
        [tokens, nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), first_token],
    ]):  # fmt: skip
        model = nn.Sequential(*body, nn.Flatten(), nn.LazyLinear(3), nn.LogSoftmax(1))
        model(x := torch.zeros(2, 2, 6, 6))
        how = {"training": torch.onnx.TrainingMode.TRAINING, "opset_version": 13 + number}
        torch.onnx.export(model, x, file := io.BytesIO(), dynamo=False, **how)
        yield file.getvalue()


class WideHead(nn.Module):
    """Its head has as few outputs as capture fuses into a linear_cross_entropy."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(50, 2), nn.Linear(2, 1024, bias=False)

    def forward(self, tokens):
        logits = self.head(self.embedding(tokens))
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def programs():
    """As `fit` captures them. Between them they have most operators."""
    os.environ["PATH"] += f"{os.pathsep}{LOCKSTEP.parent}"
    os.environ["XDG_STATE_HOME"] = str(Path("state").absolute())

    def captured(name, *arguments, **job):
        lockstep.fit(*arguments, **job, out=name, max_steps=1, progress=False, device="cpu")
        with safetensors.safe_open(f"{name}/model.safetensors", "pt") as file:
            return base64.b64decode(file.metadata()["lockstep.program"].removeprefix("1:"))

    for make in modules.MODELS:
        case = make()
        yield captured(make.__name__, case.module, case.samples, loss=case.loss, batch_size=3)
    texts = [{"tokens": torch.arange(i, i + 4)} for i in range(6)]
    fused = captured("wide_head", WideHead(), texts, batch_size=3)
    assert b"linear_cross_entropy" in fused
    yield fused
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()
    data = {"synthetic": {"shape": [3, 8, 8], "classes": 2}}
    yield captured("classifier", nn.Sequential(*layers, nn.Linear(36, 2)), data, batch_size=3)


def records():
    (folder,) = ROOT.glob("tests/formats/0.6.0/fit/fit-inputs/*/data")
    names = [f"{split}-{it}.bin" for split in ("train", "eval") for it in ("0", "1", "ends-0")]
    yield b"\n\n".join(
        (folder / it).read_bytes().removesuffix(b"\n") for it in ["records.json", *names]
    )


def token_sets():
    tokens = np.arange(12, dtype="<u4") % 8
    split = {"train": {"samples": 4, "tokens": 12, "longest": 3}}
    for task, more in (
        (b"g", {"pieces": ["YQ=="] * 8, "stop_tokens": [1]}),
        (b"c", {"classes": ["p", "q"]}),
        (b"r", {"classes": ["1.5", "2"], "targets": ["y"], "train_labels": 2}),
    ):
        labels = [0, 1] * 2 if "classes" in more else [0] * 4
        index = b"".join(struct.pack("<qiii", 3 * i, 3, 2, it) for i, it in enumerate(labels))
        yield parsed(task, split | more, tokens.tobytes(), index, bytes(32))


def language_configs():
    for family in language.FAMILIES:
        language.save_model(family, f"hub-{family}")
        yield Path(f"hub-{family}", "config.json").read_bytes()


def jobs():
    yield (ROOT / "examples/mnist_lenet_bn.yaml").read_bytes()
    yield (ROOT / "examples/mnist_convnet.yaml").read_text().encode("utf-16")
    for page, rest in (("models", b"data: generated_digits"), ("job-file", b"")):
        text = (ROOT / f"docs/{page}.md").read_bytes()
        yield re.findall(rb"```yaml\n(.*?)```", text, re.S)[-1] + rest
    yield b"""{"model": {"layers": [&f flatten, {"linear": 4}, *f]}, "precision": "fp8_o2",
        "data": {"synthetic": {"shape": [3, 8, 8], "classes": 4}, "mixup": 1, "train_transforms":
            [{"resize": 9}, {"random_crop": {"size": 6, "padding": 1}}, {"pad": 1},
             "color_jitter"]},
        "optimizer": {"kind": "AdamW", "lr": 1e-3, "groups": [{"match": "1.*", "lr": 1}]},
        "schedule": {"kind": "multi_step", "milestones": [2]}, "sync": {"staleness": 2}}"""


def seeds():
    images, labels = np.ones((3, 2, 2), np.uint8), np.arange(3, dtype=np.uint8)
    kinds = (torch.float32, torch.bfloat16, torch.float16, torch.int64)
    tensors = {str(kind): torch.ones(2, 1, dtype=kind) for kind in kinds}
    table = 'Title\n\nfile,label,split\na.png,"é, x",train\n./a.png,2,val\n'
    return {
        "checkpoint": [it.read_bytes() for it in ROOT.glob("tests/formats/*/step-*")],
        "cifar": [pair(b"a\nb\n", bytes(size)) for size in (3073, 3074)],
        "config": language_configs(),
        "csv": [table.encode("utf-16"), table.replace(",", ";").encode("cp1252"), b"a.png 1"],
        "idx": [
            pair(it(idx_bytes(labels)), it(idx_bytes(images))) for it in (bytes, gzip.compress)
        ],
        "job": jobs(),
        "numpy": [pair(npy(labels), npy(it)) for it in (images, images[:, None] / 2)],
        "onnx": onnx_models(),
        "parts": [
            b"\n\n".join(
                b"lockstep part 1 id\n" + struct.pack("<qq", at, 2) + b"ab" for at in (2, 0)
            )
        ],
        "pictures": packed_images(),
        "program": programs(),
        "records": records(),
        "s3": [b"<?xml version='1.0'?><List a='b'><Contents><Key>&lt;a</Key></Contents></List>"],
        "safetensors": [safetensors.torch.save(tensors, {"a": "b"})],
        "sweep": [(ROOT / "examples/sweep.yaml").read_bytes(), b"{job: a, parameters: {b: [1]}}"],
        "table": parsed_tables(),
        "tar": shards(),
        "tokens": token_sets(),
        "upload": [b"lockstep parcel 1\n2 path/a/b.png\0xy0 eval_path/c\0"],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    out = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for reader, files in seeds().items():
            if sys.argv[2:] and reader not in sys.argv[2:]:
                continue
            (out / reader).mkdir(parents=True, exist_ok=True)
            for index, contents in enumerate(files):
                (out / reader / f"seed-{index}").write_bytes(contents)
