"""No message is ever as large as a model."""

import os
from pathlib import Path

import pytest

from tests.harness import result, run_json, write_job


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


@pytest.mark.skipif("LARGE" not in os.environ, reason="takes 3 minutes and 16 GiB; set LARGE=1")
def test_a_model_over_2_gib_is_stored_fetched_and_read():
    job = wide_job(23_200, 23_200, model={"freeze": ["1"]}, shard_size=4, epochs=1)
    summary = run_json("train", job, "--out", "run", timeout=900)
    assert Path("run/model.safetensors").stat().st_size > 2 << 30
    assert run_json("evaluate", "run")["eval"] == summary["eval"]
