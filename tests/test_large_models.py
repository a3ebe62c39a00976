"""No message is ever as large as a model, and no process holds its state twice."""

import contextlib
import os
import re
import time
from pathlib import Path

import pytest

from bench.processes import peak_bytes
from tests.harness import in_ci, result, run, run_json, status_when, write_job


def wide_job(inputs, outputs, **changes):
    model = {"layers": ["flatten", {"linear": outputs}, {"linear": 2}]} | changes.pop("model", {})
    data = {"synthetic": {"shape": [1, 100, inputs // 100], "classes": 2, "samples": 4}}
    small = {"optimizer": "sgd", "batch_size": 4, "shard_size": 2, "epochs": 2}
    return write_job("job.yaml", model=model, data=data, **small | changes)


@pytest.mark.parametrize("servers", [(), ("--servers", 1)], ids=["allreduce", "server"])
def test_a_tensor_over_4_mib(servers):
    job = wide_job(2000, 2000)
    together = run_json("train", job, "--workers", 2, *servers)
    assert result(together) == result(run_json("train", job))


def test_a_chain_gives_the_same_bits_by_any_way_of_syncing():
    job = write_job("job.yaml", sync={"order": "chain"}, optimizer={"kind": "adam", "clip_norm": 1})
    alone = result(run_json("train", job, "--out=run"))
    assert alone != result(run_json("train", job, "--set=sync.order=tree"))
    for flags in (("--workers=3",), ("--workers=3", "--servers=2"), ("--servers=1",)):
        assert result(run_json("train", job, *flags)) == alone
    run("verify", "run")


def peak_of_a_job(worker, job, *flags):
    number = run_json("submit", job, *flags)["job"]
    peak = 0
    while (summary := run_json("status", number))["state"] in ("QUEUED", "RUNNING"):
        for _ in range(10):
            with contextlib.suppress(OSError, ValueError):
                peak = max(peak, peak_bytes(worker.process.pid))
            time.sleep(0.01)
    assert summary["state"] == "SUCCEEDED", summary["error"]
    return peak, summary


CONV = [{"conv2d": {"out_channels": 16, "kernel_size": 1}}, "batch_norm", "gelu"]
HUNGRY_JOBS = {
    "weights": {
        "model": {"layers": ["flatten", {"linear": 4000}, {"linear": 4000}, {"linear": 10}]},
        "batch_size": 16,
    },
    "activations": {
        "model": {"layers": [*CONV * 16, {"max_pool2d": 64}, "flatten", {"linear": 10}]},
        "data": {"synthetic": {"shape": [3, 64, 64], "classes": 10, "samples": 128}},
        "batch_size": 64,
        "shard_size": 64,
    },
}


@pytest.mark.plain_build
@pytest.mark.parametrize("kind", in_ci(HUNGRY_JOBS, "activations"))
def test_a_worker_keeps_to_its_memory_and_the_plan_is_within_15_percent(cluster, kind):
    job = write_job("job.yaml", **HUNGRY_JOBS[kind], max_steps=3, checkpoint={"every_steps": 2})
    small = cluster.add("worker", "--memory=100MiB")
    run("submit", job)
    waiting = status_when("1", lambda summary: "needs" in summary["waiting_for"])["waiting_for"]
    least = int(float(re.search(r"needs ([\d.]+) MiB", waiting)[1]) + 1) << 20
    run("cancel", "1")
    small.stop()

    results = set()
    for offered in (least, 4 << 30):
        worker = cluster.add("worker", f"--memory={offered}")
        peak, summary = peak_of_a_job(worker, job)
        worker.stop()
        assert peak <= summary["planned_memory_bytes"] <= min(1.15 * peak, offered)
        results.add(summary["weights_sha256"])
    assert len(results) == 1


def test_a_job_that_cannot_fit_is_told_what_would():
    job = write_job("job.yaml", **HUNGRY_JOBS["weights"], shard_size=2, sync={"order": "chain"})
    refused = run("train", job, "--dry-run", "--memory=350MiB", code=1).stderr
    assert "but the worker offers 350.0 MiB" in refused
    workers = re.search(r"sync.zero: 1 with workers.min: (\d+) should fit", refused)[1]
    flags = ("--set=sync.zero=1", f"--workers={workers}")
    assert "Planned memory" in run("train", job, "--dry-run", "--memory=350MiB", *flags).stdout


def test_the_plan_counts_a_padded_image_that_no_tensor_holds():
    wide = {"out_channels": 8, "kernel_size": 1, "padding": 1024, "stride": 1024}
    layers = [{"conv2d": {"out_channels": 100, "kernel_size": 1}}, {"conv2d": wide}]
    job = write_job("job.yaml", model={"layers": [*layers, "flatten", {"linear": 10}]})
    refused = run("train", job, "--dry-run", "--memory=350MiB", code=1).stderr
    assert re.search(r"needs [\d.]+ GiB of memory", refused), refused


def test_groups_that_merge_into_too_many_weights_are_refused():
    # The count of groups is prime, so they can only be merged all at once.
    wide = {"out_channels": 2 * 32_749, "kernel_size": 1}
    layers = [{"conv2d": wide | {"stride": 28}}, {"conv2d": wide | {"groups": 32_749}}]
    job = write_job("job.yaml", model={"layers": [*layers, "flatten", {"linear": 10}]})
    assert "would have too many weights" in run("train", job, "--dry-run", code=2).stderr


@pytest.mark.full
def test_from_90_million_weights_a_job_records_a_chain_and_saves_in_parts():
    job = wide_job(9_500, 9_500, optimizer={"kind": "sgd", "momentum": 0.9}, shard_size=1)
    alone = run_json("train", job)
    half = run_json("train", job, "--workers=3", "--set=epochs=1", "--out=run")
    assert "order: chain" in Path("run/job.yaml").read_text()
    assert half["checkpoints"] == [1]
    assert result(run_json("train", job, "--resume=run", "--workers=2")) == result(alone)


@pytest.mark.skipif("LARGE" not in os.environ, reason="takes 3 minutes and 16 GiB; set LARGE=1")
def test_a_model_over_2_gib_is_stored_fetched_and_read():
    job = wide_job(23_200, 23_200, model={"freeze": ["1"]}, shard_size=4, epochs=1)
    summary = run_json("train", job, "--out", "run", timeout=900)
    assert Path("run/model.safetensors").stat().st_size > 2 << 30
    assert run_json("evaluate", "run")["eval"] == summary["eval"]
