"""A tiny data set in every format, and a tiny model from every front end.

Each data set has 45 samples, and lies in the folder `data`.
"""

import csv
import shutil
from pathlib import Path

import numpy as np
import torch
import yaml
from datasets import Value
from PIL import Image
from torch import nn

import lockstep
from tests import language, modules
from tests.harness import write_idx
from tests.images import COLOURS, image, write_classes, write_shard
from tests.test_parquet_images import publish
from tests.test_tables import houses

SAMPLES, SIDE = 45, 12
LABELS = np.arange(SAMPLES) // 15


def targets_of(task):
    """A row of three for each sample, or its class."""
    if task == "classification":
        return LABELS
    rows = np.eye(3, dtype=int)[LABELS] | np.eye(3, dtype=int)[np.arange(SAMPLES) % 3]
    return rows if task == "multi_label" else rows * [1.5, 20, -3] + LABELS[:, None]


def columns_of(task):
    targets = targets_of(task)
    return {"label": targets} if targets.ndim == 1 else dict(zip("pqr", targets.T, strict=True))


def pixels():
    return np.stack([image(name, seed) for name in COLOURS for seed in range(15)])


# Each of these takes the task, and returns the job's `data`.


def folders(_):
    write_classes("data", 15)
    return {"path": "data"}


def manifest(task):
    files = [file.relative_to("data") for file, _ in write_classes("data", 15)]
    columns = {"file": files} | columns_of(task)
    with open("data/list.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([columns, *zip(*columns.values(), strict=True)])
    return {"path": "data/list.csv", "target": list(columns)[1:]}


def shards(_):
    write_shard("data/shard.tar", write_classes("photos", 15))
    return {"path": "data/shard.tar"}


def idx(_):
    return {"path": write_idx("data", (pixels()[..., 0], LABELS)), "transforms": [{"grayscale": 3}]}


def numpy(task):
    np.save("data/x_train", pixels())
    np.save("data/y_train", targets_of(task))
    return {"path": "data"}


def synthetic(_):
    return {"synthetic": {"shape": [3, SIDE, SIDE], "classes": 3, "samples": SAMPLES}}


def parquet_images(task):
    written = write_classes("photos", 15)
    if task == "classification":
        return {"path": publish("data/train.parquet", written)}
    columns = {name: (Value("float64"), it) for name, it in columns_of(task).items()}
    return {"path": publish("data/train.parquet", written, **columns), "target": list(columns)}


def masks(_):
    for folder, arrays in (("images", pixels()), ("masks", pixels().argmax(3).astype(np.uint8))):
        Path("data", folder).mkdir()
        for index, array in enumerate(arrays):
            Image.fromarray(array).save(f"data/{folder}/{index}.png")
    return {"path": "data"}


def table(extension):
    def write(task):
        frame, path = houses(SAMPLES).assign(**columns_of(task)), f"data/houses.{extension}"
        if extension == "jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
        else:
            getattr(frame, f"to_{extension}")(path, index=False)
        return {"path": path, "target": list(columns_of(task))}

    return write


def sentences(task):
    columns = {"text": language.sentences(SAMPLES)}
    columns |= {name: it.tolist() for name, it in columns_of(task).items()}
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    path = language.write_records("data/sentences.jsonl", records)
    return {"path": path, "target": list(columns)[1:], "max_length": 24}


def plain_text(_):
    Path("data/text.txt").write_text("\n".join(language.sentences(2 * SAMPLES)), "utf-8")
    return {"path": "data/text.txt", "max_length": 16}


def chats(_):
    path = language.write_records("data/chats.jsonl", language.chats(SAMPLES))
    return {"path": path, "max_length": 48}


def records(_):
    """The captured module writes them."""
    return {"path": "data"}


TABLES = {f"table_{it}": ("table", table(it)) for it in ("csv", "jsonl", "parquet")}
WITH_TARGETS = TABLES | {
    "manifest": ("images", manifest),
    "numpy": ("images", numpy),
    "parquet_images": ("images", parquet_images),
    "sentences": ("sentences", sentences),
}
# For each task and format: what kind of model reads it, and what writes it.
FORMATS = {
    "classification": WITH_TARGETS
    | {it.__name__: ("labelled images", it) for it in (folders, shards, idx, synthetic)},
    "multi_label": WITH_TARGETS,
    "regression": WITH_TARGETS,
    "segmentation": {"masks": ("masks", masks)},
    "causal_lm": {"plain_text": ("text", plain_text), "chats": ("text", chats)},
    "own_loss": {"records": ("records", records)},
}


# Each of these returns the job's `model`.


def given(**model):
    return lambda: model


def small_cnn():
    torch.manual_seed(0)
    front = (nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Hardswish(), nn.Dropout(0.2))
    return nn.Sequential(*front, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(100, 3))


def onnx():
    how = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    torch.onnx.export(small_cnn(), torch.zeros(2, 3, SIDE, SIDE), "model.onnx", dynamo=False, **how)
    return {"onnx": "model.onnx"}


def capture(module, data, **options):
    """`fit` leaves the captured module, and any samples, in its run's folder."""
    batches = {"batch_size": 17, "shard_size": 5, "max_steps": 1, "device": "cpu"}
    lockstep.fit(module, data, out="captured", progress=False, **batches, **options)
    job = yaml.safe_load(Path("captured/job.yaml").read_text())
    if "path" in job["data"]:
        shutil.copytree(job["data"]["path"], "data", dirs_exist_ok=True)
    return job["model"]


def captured(make):
    def write():
        torch.manual_seed(0)
        case = make()
        return capture(case.module, (case.samples * 5)[:SAMPLES], loss=case.loss)

    return write


def hub(family, dtype=torch.float32, **keys):
    def write():
        language.save_model(family, dtype=dtype)
        return {"pretrained": "base"} | keys

    return write


CONV = {"conv2d": {"out_channels": 8, "kernel_size": 3, "padding": 1}}
HEAD = ["flatten", {"linear": 3}]
PATCHES = [{"conv2d": {"out_channels": 8, "kernel_size": 4, "stride": 4}}, {"flatten": 2}]
ATTENTION = {"residual": {"layers": ["layer_norm", {"multihead_attention": 2}]}}
DEPTHWISE = {"conv2d": CONV["conv2d"] | {"groups": 8}}
BLOCK = {"residual": {"layers": [DEPTHWISE, {"group_norm": 2}, "silu", {"stochastic_depth": 0.2}]}}
PERCEPTRON = given(layers=["flatten", {"linear": 20}, "gelu", "dropout", {"linear": 3}])
ON_IMAGES = {
    "perceptron": PERCEPTRON,
    "convnet": given(layers=[CONV, "batch_norm", "relu", {"max_pool2d": 2}, *HEAD]),
    "block": given(layers=[CONV, BLOCK, {"adaptive_avg_pool2d": 2}, *HEAD]),
    "attention": given(layers=[*PATCHES, {"permute": [0, 2, 1]}, ATTENTION, *HEAD]),
    "frozen": given(layers=[CONV, "batch_norm", "relu", *HEAD], freeze=["0", "1"]),
    "zoo": given(arch="shufflenet_v2_x0_5"),
    "onnx": onnx,
}
# By the kind of data that they read.
MODELS = {
    "images": ON_IMAGES,
    "labelled images": ON_IMAGES | {"captured": lambda: capture(small_cnn(), synthetic(None))},
    "masks": {
        "unet": given(arch="unet", widths=[4, 8]),
        "two_convolutions": given(
            layers=[CONV, "relu", {"conv2d": {"out_channels": 3, "kernel_size": 1}}]
        ),
    },
    "table": {"mlp": given(arch="mlp", widths=[16], dropout=0.1), "perceptron": PERCEPTRON},
    "sentences": {"bert": hub("bert", dropout=0.1), "distilbert_lora": hub("distilbert", lora=2)},
    "text": {
        "gpt2": hub("gpt2", dropout=0.1),
        "mistral": hub("mistral"),
        "llama_lora": hub("llama", torch.bfloat16, lora={"r": 2, "dropout": 0.1}),
        "qwen3_lora_nf4": hub("qwen3", lora=2, frozen_precision="nf4"),
    },
    "records": {
        f"captured_{it.__name__}": captured(it)
        for it in (modules.tagger, modules.dlrm, modules.vae, modules.unet)
    },
}
