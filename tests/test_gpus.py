"""Workers with GPUs, which are the emulator's: slots, checks, NCCL and its failures."""

import os
import signal

import pytest
import torch
from safetensors.torch import load_file

from tests.harness import (
    FOR_EVER,
    assert_undisturbed_so_far,
    descendants,
    gets_further,
    in_ci,
    refusal,
    result,
    run_json,
    wait_until,
    write_job,
)
from tests.language import FAMILIES, chats, instructed, save_model, write_text_job
from tests.masks import mask_job, write_pairs
from tests.modules import MODELS
from tests.test_language_models import records_for
from tests.torch_steps import assert_fit_takes_pytorchs_step

LAYERS = [
    {"conv2d": {"out_channels": 4, "kernel_size": 3}},
    "batch_norm",
    "flatten",
    {"linear": 10},
]


@pytest.fixture(autouse=True)
def gpus(emulator):
    emulator("90,90")


def gpu_job(**changes):
    return write_job("job.yaml", **{"model": {"layers": LAYERS}, "device": "cuda"} | changes)


@pytest.mark.full
def test_segmentation_and_a_moving_average_follow_the_cpu():
    job = mask_job(write_pairs(), ema=0.5, epochs=3)
    on_cpu = run_json("train", job)
    on_gpu = run_json("train", job, "--set=device=cuda")
    assert on_gpu["device"] != on_cpu["device"]
    assert on_gpu["eval"] == pytest.approx(on_cpu["eval"], rel=1e-4)


@pytest.mark.usefixtures("fit")
@pytest.mark.parametrize("make", in_ci(MODELS, "llama"))
def test_a_captured_model_takes_pytorchs_step(make):
    case = make()
    fitted = assert_fit_takes_pytorchs_step(
        case.module, case.samples, case.loss, case.tolerance, device="cuda"
    )
    assert fitted.summary["device"].startswith("Emulator")


def assert_follows_the_cpu(job, tolerance):
    """Returns the summary of the run on the GPU."""
    run_json("train", job, "--out=cpu")
    summary = run_json("train", job, "--out=gpu", "--set=device=cuda")
    run_json("train", job, "--out=still", "--set=optimizer.lr=1e-30")
    start, due, got = (
        torch.cat([it.flatten() for it in load_file(f"{run}/model.safetensors").values()])
        for run in ("still", "cpu", "gpu")
    )
    assert 0 < (got - due).norm() < tolerance * (due - start).norm()
    return summary


@pytest.mark.parametrize("family", in_ci(FAMILIES, "gpt2"))
def test_a_language_model_follows_the_cpu(family):
    save_model(family)
    assert_follows_the_cpu(write_text_job(family, records_for(family)), 1e-3)


def test_prompts_share_nothing_on_a_gpu():
    save_model("gpt2")
    job = ("train", write_text_job("gpt2", instructed(11), device="auto"))
    assert result(run_json(*job)) == result(run_json(*job, "--set=data.share_prefixes=false"))


@pytest.mark.parametrize("family", in_ci(FAMILIES, "roberta"))
def test_a_language_model_in_bf16_has_cudnns_attention(family, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_EMULATOR_GPUS", "80")
    save_model(family, hidden_size=32)
    assert_follows_the_cpu(write_text_job(family, records_for(family), precision="bf16"), 0.15)


@pytest.mark.full
def test_lora_on_a_narrow_base_gives_the_same_bits_on_two_gpus_and_generates():
    save_model("qwen3", dtype=torch.bfloat16)
    job = write_text_job("qwen3", chats(11), model={"lora": 2}, precision="bf16", epochs=2)
    alone = assert_follows_the_cpu(job, 0.15)
    assert ", engines " in alone["device"]
    assert result(run_json("train", job, "--set=device=cuda", "--workers=2")) == result(alone)
    on_cpu, on_gpu = (
        run_json("generate", "gpu", "--prompt=the cat", "--max-tokens=4", f"--set=device={device}")
        for device in ("cpu", "cuda")
    )
    assert on_gpu["tokens"] == on_cpu["tokens"]


def test_a_variable_that_changes_the_libraries_arithmetic_is_in_the_fingerprint(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert "NVIDIA_TF32_OVERRIDE=0" in run_json("train", gpu_job(max_steps=1))["device"]


@pytest.mark.full
def test_every_way_of_syncing_gives_one_gpus_bits(monkeypatch):
    job = gpu_job(epochs=1, precision="fp16")
    alone = run_json("train", job, "--set", "device=auto")
    assert alone["device"].startswith("Emulator sm_90")
    for flags, transport in (
        (("--workers", 2), "nccl"),
        (("--workers", 2, "--set", "device=cuda:1"), "since workers share a GPU"),
        (("--workers", 2, "--servers", 1), "grpc"),
    ):
        together = run_json("train", job, *flags)
        assert together["transport"].endswith(transport)
        assert result(together) == result(alone)
    monkeypatch.setenv("NCCL_NET", "none")
    without = run_json("train", job, "--workers", 2)
    assert without["transport"].startswith("ucc (shared memory), since NCCL failed")
    assert result(without) == result(alone)
    monkeypatch.setenv("LOCKSTEP_EMULATOR_NCCL", "absent")
    assert "since NCCL is not installed" in run_json("train", job, "--workers", 2)["transport"]


def test_a_worker_offers_the_visible_gpus_that_pass_its_check(cluster, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_EMULATOR_GPUS", "90,80 faulty,75,86")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1,0")
    worker = cluster.add("worker")
    slots = wait_until(lambda: len(found := run_json("workers")) == 2 and found)
    assert [(slot["name"][-5:], slot["gpu"]) for slot in slots] == [
        (":gpu0", "Emulator sm_86"),
        (":gpu2", "Emulator sm_90"),
    ]
    assert worker.metrics()["lockstep_worker_busy", "2"] == 0
    assert "numbers below 3" in refusal("worker", "--gpus", "3")
    assert "there is no GPU 3" in refusal("train", gpu_job(device="cuda:3"))


@pytest.mark.full
def test_doctor_names_the_operator_that_is_wrong(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_EMULATOR_GPUS", "90 faulty")
    findings = {found["subject"]: found for found in run_json("doctor", code=1)["machine"]}
    assert findings["CPU operators"]["ok"]
    assert "NCCL 2." in findings["GPU libraries"]["finding"]
    assert findings["GPU 0 operators"]["finding"].startswith("fp32: conv2d")


@pytest.mark.full
def test_a_job_on_nccl_survives_the_loss_of_a_trainer_and_takes_its_gpu_back(cluster):
    worker = cluster.add("worker")
    file = gpu_job(workers={"max": 2})
    job = run_json("submit", file, *FOR_EVER)["job"]
    gets_further(job, workers=2, transport="nccl")
    os.kill(max(descendants(worker.process.pid)), signal.SIGKILL)
    gets_further(job, recoveries=1, workers=2, transport="nccl")
    assert_undisturbed_so_far(job, file)
