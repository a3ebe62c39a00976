"""The jobs that the GPU bundle trains, and their synthetic data. Both sides read the same files."""

import itertools
import json
import os
import random
import struct
from pathlib import Path
from typing import Any

import yaml

Job = dict[str, Any]

MNIST = ("mnist_mlp", "mnist_lenet_bn", "mnist_convnet")
IMAGES = ("resnet50", "efficientnet_b0", "vit_b_16")
TEXT = ("gpt2", "llama_lora")
LARGE = (*IMAGES, *TEXT)
ALL = (*LARGE, *MNIST)
# Large linear layers, by their precision. They are compared with each other.
WIDE = {"wide_bf16": "bf16", "wide_fp8": "fp8_o1"}

_EXAMPLES = Path(__file__).parents[2] / "examples"
# It is stopped before it evaluates or saves anything.
_ENDLESS = {"epochs": 10**5, "eval": {"every_epochs": 10**6}, "checkpoint": {"every_seconds": 1e9}}
_ADAMW = {"kind": "adamw", "lr": 1e-4, "weight_decay": 0.01}
_CONFIGS: dict[str, dict[str, Any]] = {
    # 124M weights.
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": 50257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "embd_pdrop": 0.0,
        "resid_pdrop": 0.0,
        "attn_pdrop": 0.0,
    },
    # SmolLM2-135M's shape.
    "llama_lora": {
        "model_type": "llama",
        "vocab_size": 49152,
        "max_position_embeddings": 8192,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "tie_word_embeddings": True,
    },
}
_TINY_CONFIGS: dict[str, dict[str, Any]] = {
    "gpt2": {"vocab_size": 99, "n_embd": 16, "n_layer": 1, "n_head": 2},
    "llama_lora": {
        "vocab_size": 99,
        "hidden_size": 24,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
    },
}
_TINY_LAYERS = [
    {"conv2d": {"out_channels": 8, "kernel_size": 3}},
    "batch_norm",
    "relu",
    "flatten",
    {"linear": {"out_features": 10}},
]


def _write(file: Path, contents: str | bytes) -> None:
    partial = file.with_name(file.name + ".partial")
    partial.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    partial.replace(file)


def _mnist(name: str, folder: Path, tiny: bool) -> Job:
    draw = random.Random(0)
    for split, count in (("train", 64 if tiny else 60_032), ("t10k", 64)):
        header = struct.pack(">4I", 0x803, count, 28, 28)
        _write(folder / f"{split}-images-idx3-ubyte", header + draw.randbytes(count * 28 * 28))
        labels = bytes(draw.choices(range(10), k=count))
        _write(folder / f"{split}-labels-idx1-ubyte", struct.pack(">2I", 0x801, count) + labels)
    example = yaml.safe_load((_EXAMPLES / f"{name}.yaml").read_text())
    data = {"path": str(folder), "transforms": example["data"]["transforms"], "threads": 4}
    job = {key: example[key] for key in ("model", "optimizer", "batch_size")} | {"data": data}
    return job | ({"batch_size": 2} if tiny else {})


def _images(name: str, tiny: bool) -> Job:
    synthetic = {"shape": [3, 224, 224], "classes": 1000, "samples": 1 << 20}
    if tiny:
        synthetic = {"shape": [3, 8, 8], "classes": 10, "samples": 64}
    sgd = {"kind": "sgd", "lr": 0.01, "momentum": 0.9, "weight_decay": 1e-4}
    threads = min(32, max(1, len(os.sched_getaffinity(0)) - 2))
    return {
        "model": {"layers": _TINY_LAYERS} if tiny else {"arch": name},
        "data": {"synthetic": synthetic, "threads": threads},
        "optimizer": _ADAMW if name.startswith("vit") else sgd,
        "batch_size": 4 if tiny else 128,
        "precision": "bf16",
    }


def _wide(name: str, tiny: bool) -> Job:
    batch = 4 if tiny else 16_384
    return {
        "model": {"arch": "mlp", "widths": [16 if tiny else 4096] * 5},
        "data": {"synthetic": {"shape": [1, 4, 4], "classes": 16, "samples": 64 * batch}},
        "optimizer": _ADAMW,
        "batch_size": batch,
        "shard_size": batch,
        "precision": WIDE[name],
    }


def _text(name: str, folder: Path, tiny: bool) -> Job:
    """Token n is the word "wn", and is about as frequent as the nth word of a language."""
    config = _CONFIGS[name] | (_TINY_CONFIGS[name] if tiny else {})
    _write(folder / "config.json", json.dumps(config))
    words = [f"w{number}" for number in range(config["vocab_size"])]
    model = {"type": "WordLevel", "vocab": {it: int(it[1:]) for it in words}, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    _write(folder / "tokenizer.json", json.dumps(tokenizer))
    draw = random.Random(0)
    weights = list(itertools.accumulate(1 / (rank + 1) for rank in range(len(words))))

    def text(length: int) -> str:
        return " ".join(draw.choices(words, cum_weights=weights, k=length))

    job: Job = {"task": "causal_lm", "model": {"config": str(folder / "config.json")}}
    job |= {"optimizer": _ADAMW | {"clip_norm": 1}, "precision": "bf16"}
    if name == "gpt2":
        file, length, job["batch_size"] = folder / "text.txt", *((16, 4) if tiny else (1024, 16))
        _write(file, "".join(text(length) + "\n" for _ in range(64 if tiny else 1024)))
    else:
        file, length, job["batch_size"] = folder / "chats.jsonl", *((16, 4) if tiny else (256, 8))
        sizes = [draw.randint(length // 8, length) for _ in range(64 if tiny else 4096)]
        records = [{"prompt": text(n // 2) + " ", "completion": text(n - n // 2)} for n in sizes]
        _write(file, "".join(json.dumps(it) + "\n" for it in records))
        lora = {"r": 8, "alpha": 16, "targets": ["q_proj", "v_proj"]}
        job["model"] |= {"lora": lora, "frozen_precision": "bf16"}
    return job | {"data": {"path": str(file), "max_length": length, "holdout": 0}}


def job_file(name: str, work: Path, tiny: bool) -> Path:
    """Writes the job and its data, unless they are there."""
    folder = work / name
    file = folder / "job.json"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if name in IMAGES:
            job = _images(name, tiny)
        elif name in WIDE:
            job = _wide(name, tiny)
        else:
            job = (_mnist if name in MNIST else _text)(name, folder, tiny)
        _write(file, json.dumps(job | _ENDLESS | {"device": "cuda"}))
    return file


def job_file_of_four_shards(name: str, work: Path, tiny: bool) -> Path:
    """The same job with a larger batch, so that several branches have work."""
    usual = job_file(name, work, tiny)
    batch = {"batch_size": {"gpt2": 32, "llama_lora": 224}.get(name, 512)}
    changes = {"batch_size": 8, "shard_size": 2} if tiny else batch
    file = usual.with_name("four-shards.json")
    _write(file, json.dumps(json.loads(usual.read_text()) | changes))
    return file
