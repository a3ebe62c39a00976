"""Workers with GPUs, which are the emulator's: slots, checks, NCCL and its failures."""

import os
import shutil
import signal

import pytest

from tests.harness import (
    FOR_EVER,
    ROOT,
    assert_undisturbed_so_far,
    descendants,
    gets_further,
    lacks,
    refusal,
    result,
    run_json,
    wait_until,
    write_job,
)
from tests.masks import mask_job, write_pairs

EMULATOR = ROOT / "bazel-bin/ops/cuda/emulator/libemulator.so"
LAYERS = [
    {"conv2d": {"out_channels": 4, "kernel_size": 3}},
    "batch_norm",
    "flatten",
    {"linear": 10},
]


@pytest.fixture(autouse=True)
def gpus(isolated, monkeypatch):
    if not EMULATOR.exists():
        lacks("the emulator, which is built with the CUDA toolkit", shutil.which("nvcc"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("LOCKSTEP_CUDA_LIBRARY", str(EMULATOR))
    monkeypatch.setenv("LOCKSTEP_EMULATOR_GPUS", "90,90")


def gpu_job(**changes):
    return write_job("job.yaml", **{"model": {"layers": LAYERS}, "device": "cuda"} | changes)


def test_segmentation_and_a_moving_average_follow_the_cpu():
    job = mask_job(write_pairs(), ema=0.5, epochs=3)
    on_cpu = run_json("train", job)
    on_gpu = run_json("train", job, "--set=device=cuda")
    assert on_gpu["device"] != on_cpu["device"]
    assert on_gpu["eval"] == pytest.approx(on_cpu["eval"], rel=1e-4)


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


def test_doctor_names_the_operator_that_is_wrong(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_EMULATOR_GPUS", "90 faulty")
    findings = {found["subject"]: found for found in run_json("doctor", code=1)["machine"]}
    assert findings["CPU operators"]["ok"]
    assert "NCCL 2." in findings["GPU libraries"]["finding"]
    assert findings["GPU 0 operators"]["finding"].startswith("fp32: conv2d")


def test_a_job_on_nccl_survives_the_loss_of_a_trainer_and_takes_its_gpu_back(cluster):
    worker = cluster.add("worker")
    file = gpu_job(workers={"max": 2})
    job = run_json("submit", file, *FOR_EVER)["job"]
    gets_further(job, workers=2, transport="nccl")
    os.kill(max(descendants(worker.process.pid)), signal.SIGKILL)
    gets_further(job, recoveries=1, workers=2, transport="nccl")
    assert_undisturbed_so_far(job, file)
