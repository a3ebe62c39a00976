"""A standing cluster, through the client commands and through grpcurl."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness import (
    FOR_EVER,
    descendants,
    is_running,
    random_split,
    refusal,
    run,
    run_json,
    status_when,
    wait_until,
    write_idx,
    write_job,
)


def grpcurl(address, *words, data=None, token=None):
    flags = [] if data is None else ["-d", json.dumps(data)]
    flags += ["-H", f"authorization: Bearer {token}"] if token else []
    command = ["grpcurl", "-plaintext", "-max-time", "30", *flags, address, *words]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return result.stdout + result.stderr


def test_a_job_waits_runs_and_is_fetched(cluster):
    job = write_job("job.yaml", workers={"min": 2})
    queued = run_json("submit", job)
    assert (queued["job"], queued["state"]) == ("1", "QUEUED")
    assert queued["waiting_for"] == "2 workers; the cluster has 0"
    assert "has no weights" in run("fetch", "1", "--out", "run", code=1).stderr
    for _ in range(2):
        cluster.add("worker")

    done = run_json("watch", "1")
    assert done.keys() == queued.keys()
    assert (done["state"], done["workers"]) == ("SUCCEEDED", 2)
    assert run_json("status", "1") == done == run_json("fetch", "1", "--out", "run")
    assert run_json("jobs") == [done]
    assert "SUCCEEDED" in run("jobs").stdout
    run("train", job, "--out", "local")
    for name in ("model.safetensors", "job.yaml"):
        assert (Path("run") / name).read_bytes() == (Path("local") / name).read_bytes()
    assert 'there is no job "7"' in refusal("status", "7")
    assert "already ended" in refusal("cancel", "1", code=1)


def test_cancelling_frees_the_worker_for_the_next_job(cluster):
    worker = cluster.add("worker")
    job = write_job("job.yaml")
    run("submit", job, *FOR_EVER)
    assert run_json("submit", job)["waiting_for"] == "1 idle worker"
    steps = status_when("1", lambda summary: summary["steps"] > 0)["steps"]
    status_when("1", lambda summary: summary["steps"] > steps)
    assert run_json("workers")[0]["jobs"] == ["1"]
    (trainer,) = descendants(worker.process.pid)

    assert run_json("cancel", "1")["state"] == "CANCELLED"
    assert (
        run_json("watch", "1", code=1)["state"] == run_json("status", "1")["state"] == "CANCELLED"
    )
    assert run_json("watch", "2")["state"] == "SUCCEEDED"
    assert not is_running(trainer)


def test_jobs_and_results_outlive_the_coordinator(cluster):
    worker = cluster.add("worker")
    run("submit", write_job("job.yaml"))
    done = run_json("watch", "1")
    assert worker.stop() == 0
    assert run_json("workers") == []
    run("submit", "job.yaml")
    assert "another coordinator" in refusal(
        "coordinator", "--state=state", "--listen=:0", "--http=:0"
    )

    cluster.coordinator.stop(signal.SIGKILL)
    cluster.start_coordinator(":0")
    assert run_json("fetch", "1", "--out", "run") == done
    cluster.add("worker")
    assert run_json("watch", "2")["weights_sha256"] == done["weights_sha256"]


def test_starting_weights_travel_through_the_coordinator(cluster):
    layers = ["flatten", {"linear": 4000}, {"linear": 10}]
    run("train", write_job("first.yaml", model={"layers": layers}), "--out", "first")
    assert Path("first/model.safetensors").stat().st_size > 4 << 20
    job = write_job("job.yaml", model={"layers": layers, "weights": "first/model.safetensors"})
    expected = run_json("train", job, "--workers", 2)
    run("submit", job)
    Path("first/model.safetensors").unlink()
    cluster.add("worker")
    assert run_json("watch", "1")["weights_sha256"] == expected["weights_sha256"]


def test_a_worker_reads_only_under_its_data_roots(cluster):
    write_idx("allowed/set", random_split(20))
    write_idx("private", random_split(20))
    os.mkdir("allowed/links")
    for file in Path("private").iterdir():
        (Path("allowed/links") / file.name).symlink_to(file.resolve())
    cluster.add("worker", "--data-root", "allowed")
    for path, code in (("allowed/set", 0), ("private", 2), ("allowed/links", 2)):
        job = run_json("submit", write_job("job.yaml", data={"path": path}))["job"]
        assert ("--data-root (worker " in run_json("watch", job, code=code)["error"]) == bool(code)
    run("train", "job.yaml")


@pytest.mark.parametrize("role", ["coordinator", "worker", "server"])
def test_every_process_has_health_reflection_and_metrics(cluster, role):
    service = cluster.coordinator if role == "coordinator" else cluster.add(role)
    assert '"SERVING"' in grpcurl(service.address, "grpc.health.v1.Health/Check")
    own = {"coordinator": "lockstep.v1.JobService", "server": "lockstep.v1.ParameterService"}
    assert own.get(role, "grpc.health.v1.Health") in grpcurl(service.address, "list").split()
    assert any(key[:2] == ("lockstep_build_info", role) for key in service.metrics())
    assert service.stop(signal.SIGINT) == 0


def test_metrics_follow_a_job(cluster):
    worker, server = cluster.add("worker"), cluster.add("server")
    run("submit", write_job("job.yaml", sync={"kind": "parameter_server"}))
    run("watch", "1")
    assert server.metrics()["lockstep_server_update_seconds_count",] == 10
    run("submit", "job.yaml", *FOR_EVER)
    wait_until(lambda: worker.metrics().get(("lockstep_train_steps", "2"), 0) > 0)
    assert ("lockstep_train_steps", "1") not in worker.metrics()
    wait_until(lambda: cluster.coordinator.metrics()["lockstep_coordinator_jobs", "RUNNING"] == 1)


def test_the_coordinator_checks_jobs_from_any_client(cluster):
    def call(method, data):
        coordinator = cluster.coordinator
        return grpcurl(
            coordinator.address, f"lockstep.v1.{method}", data=data, token=coordinator.token
        )

    def submit(spec):
        return call("JobService/SubmitJob", {"spec": spec})

    layers = [{"flatten": {}}, {"linear": {"out_features": 10}}]
    spec = {"model": {"layers": layers}, "data": {"dataset": "generated_digits"}}
    assert json.loads(submit(spec))["job"]["spec"]["batch_size"] == 64
    assert "batch_size: must be at least 1" in submit(spec | {"batch_size": 0})
    assert "model.layers.0.linear: needs a flat row" in submit(
        spec | {"model": {"layers": layers[1:]}}
    )
    assert "upload the file first" in submit(spec | {"model": {"layers": layers, "weights": "w"}})
    assert "NotFound" in call("ArtifactService/DownloadArtifact", {"sha256": "../jobs.db"})


def test_every_rpc_wants_the_token(start_cluster, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_TOKEN", "right")
    cluster = start_cluster()
    methods = [
        (service.address, method)
        for service in (cluster.coordinator, cluster.add("server"), cluster.add("worker"))
        for name in grpcurl(service.address, "list").split()
        if name.startswith("lockstep.")
        for method in grpcurl(service.address, "list", name).split()
    ]
    assert len(methods) >= 17
    for address, method in methods:
        assert "Unauthenticated" in grpcurl(address, method, data={}), method
    monkeypatch.setenv("LOCKSTEP_TOKEN", "wrong")
    assert "token" in refusal("jobs", code=1)
    assert "token" in refusal("worker", "--quiet")
