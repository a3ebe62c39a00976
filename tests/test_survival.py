"""One mishap at a time, on a standing cluster. test_faults.py has them all at once."""

import os
import signal
import time

import grpc
import pytest

from lockstep import _api
from tests.harness import (
    FOR_EVER,
    assert_undisturbed_so_far,
    gets_further,
    is_running,
    random_split,
    refusal,
    result,
    run,
    run_json,
    status_when,
    wait_until,
    write_idx,
    write_job,
)

BOTH_METHODS = pytest.mark.parametrize("sync", ["allreduce", "parameter_server"])


def start(cluster, count, sync="allreduce", **changes):
    workers = [cluster.add("worker") for _ in range(count)]
    if sync == "parameter_server":
        cluster.add("server")
    run("submit", write_job("job.yaml", sync=sync, **{"workers": count} | changes), *FOR_EVER)
    gets_further("1", workers=count)
    # In rank order.
    return sorted(workers, key=lambda worker: str(worker.process.pid))


def history():
    run("cancel", "1")
    return run("watch", "1", code=1).stderr


@BOTH_METHODS
def test_the_rest_go_on_when_the_worker_at_which_they_meet_is_killed(cluster, sync):
    first, *rest = start(cluster, 3, sync)
    trainers = [worker.trainer() for worker in rest]
    orphan = first.trainer()
    first.stop(signal.SIGKILL)
    gets_further("1", workers=2, recoveries=1)
    assert [worker.trainer() for worker in rest] == trainers
    assert not is_running(orphan)
    assert_undisturbed_so_far("1", "job.yaml")
    assert "replaying" not in history()


@BOTH_METHODS
def test_a_frozen_worker_is_dropped_by_name_and_joins_again_when_it_wakes(start_cluster, sync):
    workers = start(start_cluster("--heartbeat-timeout", 3), 2, sync)
    workers[1].signal_all(signal.SIGSTOP)
    gets_further("1", workers=1)
    workers[1].signal_all(signal.SIGCONT)
    gets_further("1", workers=2)
    assert_undisturbed_so_far("1", "job.yaml")
    assert f"/{workers[1].process.pid} stopped sending heartbeats" in history()


def test_a_slow_step_is_no_failure(start_cluster):
    """The second worker has nothing to do but wait while the first evaluates its one batch."""
    cluster = start_cluster("--heartbeat-timeout", 2)
    for _ in range(2):
        cluster.add("worker")
    layers = [{"conv2d": {"out_channels": 64, "kernel_size": 5}}] * 2 + ["flatten", {"linear": 10}]
    data = {"synthetic": {"shape": [3, 32, 32], "samples": 15000}}
    job = write_job("job.yaml", model={"layers": layers}, data=data, workers={"min": 2})
    run("submit", job, "--set", "max_steps=1", "--set", "eval.batch_size=3000")
    assert run_json("watch", "1")["recoveries"] == 0


@pytest.mark.full
def test_workers_join_up_to_the_maximum_and_trainers_are_renewed_unnoticed(cluster):
    (stayer,) = start(cluster, 1, workers=2)
    trainer = stayer.trainer()
    for _ in range(17):
        joiner = cluster.add("worker")
        gets_further("1", workers=2)
        assert joiner.stop(signal.SIGTERM) == 0
        status_when("1", lambda summary: summary["workers"] == 1)
    assert stayer.trainer() != trainer
    for _ in range(2):
        cluster.add("worker")
    assert gets_further("1", workers=2)["recoveries"] == 0
    assert sorted(node["jobs"] for node in run_json("workers")) == [[], ["1"], ["1"]]
    assert_undisturbed_so_far("1", "job.yaml")


@pytest.mark.full
def test_a_renewed_trainer_that_finds_other_data_leaves_the_job_to_the_rest(cluster):
    data = {"path": write_idx("data", random_split(229))}
    stayer = cluster.add("worker", "--data-root", ".")
    run("submit", write_job("job.yaml", workers=3, data=data), *FOR_EVER)
    gets_further("1")
    trainer = stayer.trainer()
    for _ in range(14):
        joiner = cluster.add("worker", "--data-root", ".")
        gets_further("1", workers=2)
        joiner.stop(signal.SIGTERM)
        status_when("1", lambda summary: summary["workers"] == 1)
    for count in (2, 3):
        joiner = cluster.add("worker", "--data-root", ".")
        gets_further("1", workers=count)
    assert stayer.trainer() == trainer
    write_idx("data", random_split(229, seed=1))
    # The stayer's seventeenth group is one too many for a process.
    joiner.stop(signal.SIGTERM)
    gets_further("1", workers=1)
    assert "but the checkpoint was trained on" in run("logs", "1").stdout
    write_idx("data", random_split(229))
    assert_undisturbed_so_far("1", "job.yaml")


def test_a_node_outlives_an_earlier_connection_of_its_own(cluster):
    start(cluster, 1)
    token = {"metadata": cluster.coordinator.metadata}
    with grpc.insecure_channel(cluster.coordinator.address) as channel:
        list_nodes = _api.method(channel, "JobService.ListNodes")
        (node,) = list_nodes(_api.message("ListNodesRequest"), timeout=60, **token).nodes
        attend = _api.method(channel, "NodeService.Attend")
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            attend(_api.message("AttendRequest", node_id=node.node.id), timeout=0.5, **token)
    gets_further("1")
    assert gets_further("1")["recoveries"] == 0


def test_below_the_minimum_the_job_saves_and_says_what_it_waits_for(cluster):
    workers = start(cluster, 2, workers={"min": 2})
    workers[0].stop(signal.SIGKILL)
    waiting = status_when("1", lambda summary: summary["state"] == "QUEUED")
    assert waiting["waiting_for"] == "2 workers; the cluster has 1"
    assert waiting["checkpoints"] == [waiting["steps"]]
    cluster.add("worker")
    gets_further("1", state="RUNNING")
    assert_undisturbed_so_far("1", "job.yaml")


@pytest.mark.parametrize("role", ["worker", "server"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_losing_the_only_copy_replays_and_a_stop_saves_first(cluster, role, how):
    start(cluster, 1, "parameter_server")
    cluster.alive(role)[0].stop(how)
    waiting = status_when("1", lambda summary: summary["state"] == "QUEUED")
    assert waiting["checkpoints"] == ([waiting["steps"]] if how == signal.SIGTERM else [])
    cluster.add(role)
    status_when("1", lambda summary: summary["steps"] > waiting["steps"])
    assert_undisturbed_so_far("1", "job.yaml")


def test_training_goes_on_while_the_coordinator_is_down(cluster):
    schedule = {"epochs": 400, "eval": {"every_epochs": 100}, "checkpoint": {"every_epochs": 10}}
    job = write_job("job.yaml", workers={"min": 2}, **schedule)
    expected = run_json("train", job, "--workers", 1)
    worker, _ = (cluster.add("worker") for _ in range(2))
    run("submit", job)
    status_when("1", lambda summary: summary["steps"] > 0)
    cluster.coordinator.stop(signal.SIGKILL)
    steps = ("lockstep_train_steps", "1")
    wait_until(lambda: worker.metrics()[steps] == expected["steps"], timeout=300)
    cluster.start_coordinator(cluster.coordinator.address)
    summary = run_json("watch", "1")
    assert result(summary) == result(expected)
    assert (summary["recoveries"], summary["checkpoints"]) == (0, expected["checkpoints"])
    assert run("watch", "1").stderr.count("top-1") == 4


def test_a_job_that_always_crashes_fails_with_the_cause_and_the_worker_lives(cluster):
    worker = cluster.add("worker")
    run("submit", write_job("job.yaml"), *FOR_EVER)

    def crash_until_it_fails():
        crashes = run_json("status", "1")["recoveries"]
        # Trainers that die as they get ready would have the worker left out instead.
        wait_until(lambda: run("logs", "1").stdout.count("on 1 worker") > crashes)
        os.kill(worker.trainer(), signal.SIGABRT)
        return status_when("1", lambda summary: summary["recoveries"] > crashes)["error"]

    assert "the trainer was killed by SIGABRT" in wait_until(crash_until_it_fails)
    run("submit", "job.yaml")
    assert run_json("watch", "2")["state"] == "SUCCEEDED"


def test_a_worker_with_other_data_is_left_out_and_the_user_is_told(cluster):
    data = write_idx("data", random_split(100))
    cluster.add("worker", "--data-root", data)
    run("submit", write_job("job.yaml", data={"path": data}, workers=3), *FOR_EVER)
    gets_further("1")
    write_idx("data", random_split(100, seed=1))
    for flags in (("--data-root", data), ()):
        worker = cluster.add("worker", *flags)
        wait_until(lambda: [n["jobs"] for n in run_json("workers")].count(["1"]) == 1)
    assert gets_further("1")["workers"] == 1
    told = history()
    assert "cannot take part: its data is 100+100 samples" in told
    assert f"/{worker.process.pid} cannot take part: data.path" in told


def test_a_slow_worker_gets_fewer_shards(cluster):
    data = {"synthetic": {"shape": [3, 32, 32], "samples": 229}}
    slow = start(cluster, 2, data=data, batch_size=128)[1].trainer()

    def throttle():
        for _ in range(10):
            for how, seconds in ((signal.SIGSTOP, 0.03), (signal.SIGCONT, 0.003)):
                os.kill(slow, how)
                time.sleep(seconds)
        shards = run_json("status", "1")["shards_by_worker"]
        return shards[0] > shards[1]

    wait_until(throttle, timeout=120)
    assert_undisturbed_so_far("1", "job.yaml")


@pytest.mark.full
def test_doctor_measures_each_pair(start_cluster):
    # A frozen worker must still be listed when doctor starts.
    cluster = start_cluster("--heartbeat-timeout", 60)
    workers = [cluster.add("worker") for _ in range(3)]
    pairs = run_json("doctor", "--cluster")["pairs"]
    assert len({tuple(pair["workers"]) for pair in pairs}) == 3
    assert all(pair["bytes_per_second"] > 0 and pair["latency_seconds"] > 0 for pair in pairs)
    workers[0].signal_all(signal.SIGSTOP)
    assert run("doctor", "--cluster", code=1).stdout.count("FAULT: cannot reach") == 2


def test_doctor_needs_a_coordinator_only_for_the_cluster():
    assert run_json("doctor")["pairs"] == []
    assert "cannot reach the coordinator" in refusal("doctor", "--cluster", code=1)


def test_network_flags_are_checked():
    assert "--ports: expected a range" in refusal("worker", "--ports", "9-1")
    assert '--interface: no interface called "l0"' in refusal("worker", "--interface", "l0")
