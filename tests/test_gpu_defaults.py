"""What a job gets by asking for a GPU, which here is the emulator's."""

import json
from pathlib import Path

import pytest
import torch
import yaml

import lockstep
from lockstep._nvidia import with_nvidia_wheels
from tests.harness import run, run_json, write_job


@pytest.fixture
def gpu(emulator):
    emulator("90")


def shard_size_of(folder):
    return yaml.safe_load(Path(folder, "job.yaml").read_text())["shard_size"]


def job_without_shard_size(**changes):
    file = Path(write_job("job.yaml", model={"layers": ["flatten", {"linear": 10}]}, **changes))
    job = yaml.safe_load(file.read_text())
    del job["shard_size"]
    file.write_text(yaml.safe_dump(job))
    return file


@pytest.mark.full
def test_only_an_explicit_gpu_gets_large_shards_and_a_resume_keeps_its_own(gpu):
    job = job_without_shard_size(batch_size=100, max_steps=1, device="cuda")
    assert "a batch has 1 shard" in run("train", job, "--workers=2", "--out=large").stderr
    assert shard_size_of("large") == 128
    assert run_json("train", job, "--set=device=auto", "--out=small")["device"].startswith("Emu")
    assert shard_size_of("small") == 25
    run("train", job, "--set=max_steps=2", "--resume=small")
    assert shard_size_of("small") == 25


@pytest.mark.full
def test_text_is_cut_by_tokens(gpu):
    Path("text.txt").write_text("to be or not to be\n" * 200)
    config = {"model_type": "gpt2", "vocab_size": 256, "n_embd": 8, "n_layer": 1, "n_head": 1}
    Path("config.json").write_text(json.dumps(config | {"n_positions": 16}))
    job = {"task": "causal_lm", "model": {"config": "config.json"}, "device": "cuda"}
    job |= {"data": {"path": "text.txt", "max_length": 16}, "batch_size": 128, "max_steps": 1}
    Path("job.yaml").write_text(yaml.safe_dump(job | {"eval": {"sample_tokens": 0}}))
    run("train", "job.yaml", "--out=run")
    assert shard_size_of("run") == 1024 // 16


def test_a_modules_integers_count_as_tokens(gpu, fit):
    module = torch.nn.Sequential(torch.nn.Embedding(5, 1), torch.nn.Flatten())
    data = (torch.randint(5, (16, 256)), torch.randn(16, 256))
    job = {"batch_size": 16, "epochs": 1, "device": "cuda", "progress": False}
    assert shard_size_of(lockstep.fit(module, data, loss=torch.nn.MSELoss(), **job).out) == 4


def test_only_the_wheels_for_cuda_13_are_searched(monkeypatch):
    site = Path("site").absolute()
    monkeypatch.setattr("sys.path", [str(site)])
    for wheel in ("nvidia_cudnn_cu12", "nvidia_nccl_cu13", "nvidia_cublas", "nvidia_cuda_nvrtc"):
        (site / f"{wheel}-1.dist-info").mkdir(parents=True)
        (site / f"{wheel}-1.dist-info/METADATA").write_text(f"Name: {wheel}\nVersion: 1\n")
    wheels = f"{site}/nvidia/cu13/lib:{site}/nvidia/nccl/lib"
    assert with_nvidia_wheels({}) == {"LD_LIBRARY_PATH": wheels}
    assert with_nvidia_wheels({"LD_LIBRARY_PATH": "/own"}) == {"LD_LIBRARY_PATH": f"{wheels}:/own"}
