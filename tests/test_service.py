"""Sharing a cluster: priorities, labels and drains, uploads, deletion and backups."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from PIL import Image

from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    PAIR,
    ROOT,
    assert_undisturbed_so_far,
    gets_further,
    lacks,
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


def waits_for(job, words):
    return status_when(job, lambda summary: words in summary["waiting_for"])


def artifacts():
    return {file.name for file in Path("state/artifacts").glob("[0-9a-f]*")}


def test_a_higher_priority_shrinks_then_preempts_and_changes_no_bit(cluster):
    for _ in range(2):
        cluster.add("worker")
    job = write_job("job.yaml", workers={"min": 1, "max": 2})
    run("submit", job, *FOR_EVER)
    gets_further("1", workers=2)
    run("submit", job, *FOR_EVER, "--set", "workers=1")
    waits_for("2", "1 idle worker")
    run("priority", "2", 5)
    gets_further("2", workers=1)
    gets_further("1", workers=1)
    run("cancel", "2")
    gets_further("1", workers=2)

    run("submit", job, *FOR_EVER, *PAIR, "--set", "priority=1")
    gets_further("3", workers=2)
    put_back = run_json("status", "1")
    assert (put_back["state"], put_back["checkpoints"][-1]) == ("QUEUED", put_back["steps"])
    assert "making room for job 3" in run("logs", "1").stdout
    run("cancel", "3")
    assert gets_further("1", workers=2)["recoveries"] == 0
    assert_undisturbed_so_far("1", job)


def test_jobs_follow_labels_and_leave_a_drained_machine(cluster):
    cluster.add("worker", "--machine", "a", "--label", "zone=east")
    cluster.add("worker", "--machine", "b")
    job = write_job("job.yaml", workers={"min": 1, "max": 2, "labels": ["zone=east"]})
    run("submit", job, *FOR_EVER)
    gets_further("1", workers=1)
    run("label", "b", "zone=east")
    gets_further("1", workers=2)
    run("drain", "a")
    gets_further("1", workers=1)

    cluster.coordinator.stop(signal.SIGKILL)
    cluster.start_coordinator(cluster.coordinator.address)
    marks = [("", ["zone=east"]), ("drained", ["zone=east"])]
    wait_until(
        lambda: sorted((n["unavailable"], n["labels"]) for n in run_json("workers")) == marks
    )
    run("drain", "b")
    waits_for("1", "the label zone=east")
    (name,) = [node["name"] for node in run_json("workers") if node["machine"] == "a"]
    run("drain", name)
    run("drain", "a", "--undo")
    gets_further("1", workers=1)
    assert_undisturbed_so_far("1", job)
    assert "nowhere" in refusal("drain", "nowhere")
    assert "--label" in refusal("label", "a", "zone-")
    assert "a b" in refusal("label", "a", "a b")


def test_a_job_says_what_no_worker_has_and_holds_nobody_up(cluster):
    cluster.add("worker", "--memory", "300MiB")
    large = {"layers": ["flatten", {"linear": 100_000}, {"linear": 10}]}
    for changes, words in [
        ({"model": large}, "the job needs"),
        ({"device": "auto", "workers": {"gpu": "H100"}}, "H100"),
        ({"workers": {"min": 2, "max": 2}}, "2 workers; the cluster has 1"),
        ({"sync": {"kind": "parameter_server"}}, "parameter server"),
    ]:
        waits_for(run_json("submit", write_job("job.yaml", **changes))["job"], words)
    run("watch", run_json("submit", write_job("job.yaml"))["job"])


def test_data_that_only_the_submitter_has_is_uploaded_once(cluster, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_CACHE_DIR", "worker-cache")
    for _ in range(2):
        cluster.add("worker")
    write_idx("my data", random_split(60))
    job = write_job("job.yaml", data={"path": "my data"}, workers=2)
    alone = result(run_json("train", job, "--workers", 1))
    run("submit", job, "--upload-data", "--set", "workers={min: 3, max: 3}")
    (upload,) = artifacts()
    stored = Path("state/artifacts", upload).stat().st_ino
    shutil.move("my data", "moved")
    run("submit", job, "--upload-data", "--set", "data.path=moved")
    shutil.rmtree("moved")
    assert result(run_json("watch", "2")) == alone
    assert Path("state/artifacts", upload).stat().st_ino == stored
    run("delete", "2")
    assert artifacts() == {upload}


def test_an_old_upload_goes_unless_a_job_reads_it(start_cluster):
    cluster = start_cluster("--heartbeat-timeout", 300)

    def submit(seed, *flags):
        write_idx("set", random_split(60, seed=seed))
        job = write_job("job.yaml", data={"path": "set"})
        return run_json("submit", job, "--upload-data", *flags)["job"]

    def uploads():
        return set(filter(Path.is_dir, Path("cache/uploads").iterdir()))

    reader = cluster.add("worker")
    run("watch", submit(1))
    (unused,) = uploads()
    gets_further(submit(2, *FOR_EVER, "--set", "workers=1"))
    (in_use,) = uploads() - {unused}
    # As after a jump of the clock, before the worker has marked its folder again.
    reader.signal_all(signal.SIGSTOP)
    for entry in Path("cache/uploads").iterdir():
        os.utime(entry, (0, 0))
    cluster.add("worker")
    run("watch", submit(3))
    assert (unused.exists(), in_use.exists()) == (False, True)


def test_an_upload_has_what_a_folders_list_names(cluster):
    cluster.add("worker")
    Path("set/.images").mkdir(parents=True)
    Path("set/dangling").symlink_to("nowhere")
    for name in ("set/.images/a.png", "set/.images/b.png", "c.png"):
        Image.new("RGB", (10, 10)).save(name)
    rows = "path,label\n.images/a.png,a\n.images/b.png,b\n"
    Path("set/train.csv").write_text(rows)
    job = write_job("job.yaml", data={"path": "set"})
    run("submit", job, "--upload-data")
    run("watch", "1")
    Path("set/train.csv").write_text(rows + "../c.png,a\n")
    assert "../c.png" in refusal("submit", job, "--upload-data")


def test_deleting_spares_what_another_job_uses(cluster):
    cluster.add("worker")
    job = write_job("job.yaml")
    for number in "12":
        run("submit", job)
        weights = run_json("watch", number)["weights_sha256"]
    run("submit", job, *PAIR)
    assert "cancel" in run("delete", "1", "3", code=1).stderr
    assert "9" in refusal("delete", "1", "9")
    run("delete", "1", "1")
    assert run_json("fetch", "2", "--out", "run")["weights_sha256"] == weights
    run("delete", "2", "--artifacts")
    assert weights not in artifacts()
    assert "deleted" in run("fetch", "2", "--out", "later", code=1).stderr
    assert [(j["job"], j["steps"]) for j in run_json("jobs")] == [("3", 0), ("2", 10)]
    run("cancel", "3")
    run("delete", "3")
    assert run_json("submit", job)["job"] == "4"


def test_ended_jobs_go_after_the_retention_time(start_cluster):
    cluster = start_cluster("--retain-days", 1 / 86400)
    cluster.add("worker")
    job = write_job("job.yaml")
    run("submit", job, *PAIR)
    run("submit", job)
    wait_until(lambda: [j["job"] for j in run_json("jobs")] == ["1"])
    wait_until(lambda: not artifacts())


def test_a_backup_of_a_busy_coordinator_restores_its_jobs(cluster):
    cluster.add("worker")
    job = write_job("job.yaml")
    run("submit", job)
    done = run_json("watch", "1")
    run("backup", "copy")
    run("submit", job, *FOR_EVER, "--set", "checkpoint={every_steps: 1, keep: 1}")
    gets_further("2")
    run("backup", "copy")
    assert "not empty" in refusal("backup", ".")
    cluster.close()
    shutil.rmtree("state")
    Path("copy").rename("state")
    cluster.flags = ("--heartbeat-timeout", 3)
    cluster.start_coordinator("127.0.0.1:0")
    assert result(run_json("fetch", "1", "--out", "run")) == result(done)
    cluster.add("worker")
    status_when("2", lambda summary: summary["recoveries"] > 0 and summary["state"] == "RUNNING")
    gets_further("2")
    assert "missing" not in run("logs", "2").stdout
    assert_undisturbed_so_far("2", job)


def test_a_backup_is_whole_though_a_job_is_deleted_meanwhile(cluster):
    cluster.add("worker")
    for seed in (1, 2):
        run("submit", write_job("job.yaml", seed=seed))
    doomed, kept = (run_json("watch", job)["weights_sha256"] for job in ("1", "2"))

    class Relay(grpc.GenericRpcHandler):
        def service(self, call):
            def answer(request, context):
                if doomed.encode() in request and call.method.endswith("DownloadArtifact"):
                    run("delete", "1")
                try:
                    yield from channel.unary_stream(call.method)(
                        request, timeout=60, metadata=cluster.coordinator.metadata
                    )
                except grpc.RpcError as error:
                    context.abort(error.code(), error.details())

            return grpc.unary_stream_rpc_method_handler(answer)

    relay = grpc.server(ThreadPoolExecutor(2), [Relay()])
    port = relay.add_insecure_port("127.0.0.1:0")
    relay.start()
    try:
        with grpc.insecure_channel(cluster.coordinator.address) as channel:
            run("backup", "copy", f"--coordinator=127.0.0.1:{port}")
    finally:
        relay.stop(0)
    copied = os.listdir("copy/artifacts")
    assert kept in copied
    assert doomed not in copied


def test_a_backup_outlives_a_coordinator_that_has_lost_its_state(cluster):
    cluster.add("worker")
    job = write_job("job.yaml")
    run("submit", job)
    weights = run_json("watch", "1")["weights_sha256"]
    run("backup", "copy")
    Path("state/artifacts", weights).unlink()
    assert "lacks 1 of" in refusal("backup", "other", code=1)
    cluster.close()
    shutil.rmtree("state")
    cluster.start_coordinator("127.0.0.1:0")
    for _ in range(3):
        assert "never had" in refusal("backup", "copy")
        run("submit", job)
    assert Path("copy/artifacts", weights).exists()


def test_a_watch_outlives_the_coordinator(cluster, start):
    run("submit", write_job("job.yaml"))
    watch = start(LOCKSTEP, "watch", "1", stderr=subprocess.PIPE)
    assert "waiting for" in watch.stderr.readline()
    cluster.coordinator.stop(signal.SIGKILL)
    time.sleep(0.5)
    cluster.start_coordinator(cluster.coordinator.address)
    cluster.add("worker")
    assert watch.communicate(timeout=60)[1].count("started on 1 worker") == 1
    assert watch.returncode == 0


@pytest.mark.parametrize(
    ("line", "offered"),
    [("lockstep dr", ["drain"]), ("lockstep train --wor", ["--workers", "--world-size"])],
)
def test_bash_completes_commands_and_flags(line, offered):
    words = f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}"
    script = f'{run("completion", "bash").stdout}\n{words}; _lockstep; echo "${{COMPREPLY[@]}}"'
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == offered


def test_every_command_has_an_example_with_its_own_flags():
    script = run("completion", "fish").stdout.splitlines()
    commands = [line.split(" -a ")[1].split()[0] for line in script if " -a " in line]
    assert len(commands) > 30
    for command in commands:
        usage, _, examples = run(command, "--help").stdout.partition("EXAMPLES:")
        assert f"lockstep {command}" in examples
        assert all(word in usage for word in examples.split() if word.startswith("--")), command


def test_a_gpus_use_is_that_of_the_one_that_cuda_sees(cluster):
    emulator = ROOT / "bazel-bin/ops/cuda/emulator/libemulator.so"
    if not emulator.exists():
        lacks("the emulator, which is built with the CUDA toolkit", shutil.which("nvcc"))
    variables = (
        "env",
        f"LOCKSTEP_CUDA_LIBRARY={emulator}",
        "LOCKSTEP_EMULATOR_GPUS=90,90,90",
        f"LD_LIBRARY_PATH={ROOT}/bazel-bin/tests",
    )
    # The stand-in for NVML has the emulator's GPUs 1 and 0, in that order, and lacks its GPU 2.
    worker = cluster.add("worker", "--gpus=0,1", via=(*variables, "CUDA_VISIBLE_DEVICES=0,2,1"))
    slots = wait_until(lambda: len(found := run_json("workers")) == 2 and found)
    usage = {slot["name"][-4:]: slot["usage"] for slot in slots}
    assert (usage["gpu0"]["gpu_utilization"], usage["gpu0"]["gpu_memory_bytes"]) == (0.75, 3000)
    series = {key[1:]: it for key, it in worker.metrics().items() if "gpu_utilization" in key[0]}
    zeros = "000000-0000-0000-0000-000000000000"
    assert series == {
        ("0", "Stand-in", f"GPU-00{zeros}"): 0.75,
        ("Stand-in", f"GPU-01{zeros}"): 0.25,
    }
    assert "gpu_utilization" not in usage["gpu1"] and usage["gpu1"]["memory_bytes"] > 1e6
