"""Every processor gives the same bits. The hashes are pinned, so each new machine tests that."""

import platform
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lockstep
from tests.harness import AWKWARD_JOB, refusal, result, run, run_json, write_job
from tests.modules import TEXT

FLAGS = Path("/proc/cpuinfo").read_text().split()
NEEDS = {"avx2": "avx2", "avx512": "avx512vl", "avx512_bf16": "avx512_bf16"}
LEVELS = [level for level, flag in NEEDS.items() if flag in FLAGS] or [""]

# docs/contributing.md says what to do when they are meant to change.
PINNED = {
    ("cnn", "fp32"): "c70f3e9ae64e738a",
    ("cnn", "bf16"): "6935da4ede2457cd",
    ("vit", "fp32"): "b5d9ba3b88be4980",
    ("vit", "bf16"): "865f8154c479ab82",
    ("llama", "fp32"): "899eec23cfc38408",
    ("llama", "bf16"): "cbce7070b4edb8d3",
}

RECIPE = {
    "optimizer": {"kind": "adamw", "lr": 0.003, "clip_norm": 0.5},
    "schedule": {"kind": "cosine"},
    "batch_size": 11,
    "shard_size": 4,
    "steps_per_epoch": 3,
    "epochs": 100,
    "eval": {"every_epochs": 50, "max_batches": 1},
    "device": "cpu",
}
IMAGES = {
    "synthetic": {"shape": [3, 12, 12], "classes": 10, "samples": 40},
    "train_transforms": [
        {"random_resized_crop": {"size": [12], "interpolation": "bicubic"}},
        "random_horizontal_flip",
        {"color_jitter": {"brightness": [0.3], "hue": [0.1]}},
    ],
    "mixup": 0.2,
}


def with_exact_weights(module):
    """PyTorch's own initialisation and tables may differ from one processor to the next."""
    random = np.random.RandomState(0)
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        values = random.randint(-100, 100, tensor.shape) / 512
        tensor.data.copy_(torch.from_numpy(values + ("norm" in name or "inv_freq" in name)))
    return module


def cnn(precision):
    # In bf16 the second convolution is one of pairs, and the third skips zeros.
    wide = [{"conv2d": {"out_channels": 32, "kernel_size": 3, "padding": 1, "stride": 2}}, "relu"]
    layers = AWKWARD_JOB["model"]["layers"]
    model = {"layers": [*layers[:3], *wide, *layers[3:]]}
    job = write_job("job.yaml", **RECIPE, model=model, data=IMAGES, precision=precision)
    return run_json("train", job, "--out", "run")


class VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 24, 4, 4)
        self.positions = nn.Parameter(torch.empty(9, 24))
        self.block = nn.TransformerEncoderLayer(24, 2, 40, 0.1, "gelu", batch_first=True)
        self.head = nn.Linear(24, 10)

    def forward(self, images):
        tokens = self.patches(images).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.block(tokens).mean(1))


def vit(precision):
    module = with_exact_weights(VisionTransformer())
    return lockstep.fit(module, IMAGES, out="run", precision=precision, **RECIPE).summary


def llama(precision):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(num_key_value_heads=2, attention_dropout=0.1, **TEXT)
    module = with_exact_weights(LlamaForCausalLM(config))
    random = np.random.RandomState(2)
    texts = [random.randint(1, config.vocab_size, 5 + i % 14) for i in range(40)]
    samples = [{"input_ids": text, "labels": text} for text in texts]
    return lockstep.fit(module, samples, out="run", precision=precision, **RECIPE).summary


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("train", [cnn, vit, llama])
@pytest.mark.usefixtures("fit")
def test_300_steps_end_in_the_pinned_hash_on_any_mix(train, precision, cluster, monkeypatch):
    first = train(precision)
    assert (first["steps"], first["device"]) == (300, "cpu (arithmetic 1)")
    assert first["state_hash"][:16] == PINNED[train.__name__, precision]

    for level in LEVELS[:-1]:
        monkeypatch.setenv("LOCKSTEP_CPU", level)
        assert run_json("verify", "run")["state_hash"] == first["state_hash"]
    for level in (LEVELS * 3)[:3]:
        monkeypatch.setenv("LOCKSTEP_CPU", level)
        cluster.add("worker")
    upload = ["--upload-data"] if train is llama else []
    job = run_json("submit", "run/job.yaml", *upload, "--set=workers={min: 3, max: 3}")
    mixed = run_json("watch", job["job"])
    assert (result(mixed), mixed["state_hash"]) == (result(first), first["state_hash"])
    assert (mixed["rollbacks"], mixed["reproducible"]) == ([], True)


@pytest.mark.parametrize("level", LEVELS)
def test_doctor_shows_the_instruction_set(level, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_CPU", level.upper())
    (line,) = [it for it in run("doctor", code=[0, 1]).stdout.splitlines() if "Processor" in it]
    assert line.split(", ")[1].strip() == (level or "neon")


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_CPU", "avx1024")
    assert 'LOCKSTEP_CPU: "avx1024" is not one of' in refusal("train", write_job("job.yaml"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
def test_a_processor_without_fused_multiply_adds_is_another_kind(monkeypatch):
    job = write_job("job.yaml")
    run("train", job, "--out", "run", "--set=epochs=1")
    monkeypatch.setenv("LOCKSTEP_CPU", "sse2")
    resumed = run_json("train", job, "--resume", "run")
    assert "the device changed" in resumed["not_reproducible_because"]


def test_amx_is_asked_for_by_name_and_only_in_bf16(monkeypatch):
    job = write_job("job.yaml", device="cpu:amx")
    assert "device: cpu:amx multiplies only in bf16" in refusal("train", job)
    monkeypatch.setenv("LOCKSTEP_CPU", "avx2")
    done = run("train", job, "--set=precision=bf16", code=2)
    assert "AMX" in done.stderr and "use `device: cpu`" in done.stderr


@pytest.mark.skipif("amx_bf16" not in FLAGS, reason="needs AMX")
def test_amx_keeps_the_guarantee_as_a_kind_of_its_own():
    job = write_job("job.yaml", precision="bf16")
    plain = run("train", job, "--json")
    if "cpu:amx" not in plain.stderr:
        pytest.skip("needs a system that enables AMX")
    alone = run("train", job, "--set=device=cpu:amx", "--out=run", "--json", code=[0, 2])
    if "does not grant" in alone.stderr:
        pytest.skip("needs a system that grants AMX")
    several = run_json("train", job, "--set=device=cpu:amx", "--workers=3")
    assert several["device"] == "cpu:amx (arithmetic 1)"
    assert several["state_hash"] == run_json("verify", "run")["state_hash"]
