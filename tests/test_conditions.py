"""Disks, clients and data that fail: a clear error, and nothing acknowledged is lost."""

import contextlib
import shutil
import signal
import sqlite3
import subprocess
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest

from lockstep import _api
from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    ROOT,
    assert_undisturbed_so_far,
    gets_further,
    random_split,
    result,
    run,
    run_json,
    status_when,
    wait_until,
    write_job,
)
from tests.images import image_job, write_classes, write_shard


class Disk:
    """A small file system in a namespace. Commands see it as `name` through `via`."""

    def __init__(self, start, name, kind="tmpfs"):
        self.name = name
        Path(name).mkdir()
        script = f"mount -t {kind} -o size=4m disk {name} && echo && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = start("unshare", "--map-root-user", "--mount", "sh", "-c", script, **pipes)
        if not holder.stdout.readline():
            pytest.skip("needs user and mount namespaces")
        self.via = ["nsenter", f"--target={holder.pid}", "--preserve-credentials", "-U", "-m"]
        self.via.append(f"--wdns={Path.cwd()}")

    def shell(self, script):
        subprocess.run([*self.via, "sh", "-c", script], check=True, timeout=60)

    def fill(self):
        self.shell(f"! cat /dev/zero 2>/dev/null >{self.name}/filler")

    def make_room(self):
        self.shell(f"rm {self.name}/filler")


def test_a_coordinator_with_a_full_disk_says_so_and_catches_up_later(start, start_cluster):
    disk = Disk(start, "state")
    cluster = start_cluster(via=disk.via)
    job = write_job("job.yaml")
    run("submit", job, *FOR_EVER)
    disk.fill()
    assert "disk is full" in run("submit", job, code=1).stderr
    assert "disk is full" in run("cancel", "1", code=1).stderr
    cluster.add("worker")
    status_when("1", lambda summary: "room on disk" in summary["waiting_for"])
    disk.make_room()
    gets_further("1")
    assert_undisturbed_so_far("1", job)
    cluster.coordinator.stop(signal.SIGKILL)
    cluster.start_coordinator(cluster.coordinator.address)
    assert [it["state"] for it in run_json("jobs")] == ["PAUSED"]


def test_a_finished_job_waits_for_room_to_store_its_weights(start, start_cluster):
    disk = Disk(start, "state")
    start_cluster(via=disk.via).add("worker")
    disk.shell("head -c 2500000 /dev/zero >state/filler")
    job = write_job("job.yaml", model={"layers": ["flatten", {"linear": 1500}, {"linear": 10}]})
    run("submit", job)
    wait_until(lambda: "cannot store the weights" in run("logs", "1").stdout)
    disk.make_room()
    assert result(run_json("watch", "1")) == result(run_json("train", job))


LARGER_THAN_A_DISK = {"layers": ["flatten", {"linear": 4000}, {"linear": 10}]}


def test_a_run_needs_no_room_but_in_its_folder_and_checks_for_that_first(start):
    disk = Disk(start, "small")
    job = write_job("job.yaml", model=LARGER_THAN_A_DISK)
    via = [*disk.via, "env", f"TMPDIR={Path('small').absolute()}"]
    assert run_json("train", job, "--out=roomy", via=via)["checkpoints"]
    assert Path("roomy/model.safetensors").exists()
    (line,) = run("train", job, "--out=small/run", via=disk.via, code=2).stderr.splitlines()
    assert "--out: the run needs at least" in line


def test_a_worker_without_room_for_the_weights_says_so_before_any_step(start, cluster):
    disk = Disk(start, "small")
    cluster.add("worker", via=[*disk.via, "env", f"TMPDIR={Path('small').absolute()}"])
    run("submit", write_job("job.yaml", model=LARGER_THAN_A_DISK))
    summary = run_json("watch", "1", code=1)
    assert (summary["steps"], "TMPDIR" in summary["error"]) == (0, True)


def test_a_database_has_a_write_ahead_log_only_on_a_disk_that_is_known_to_be_local(start):
    modes = []
    for kind in ("tmpfs", "ramfs"):
        disk = Disk(start, kind, kind)
        run(
            "train",
            write_job("job.yaml"),
            via=[*disk.via, "env", f"XDG_STATE_HOME={Path(kind).absolute()}"],
        )
        disk.shell(f"cp {kind}/lockstep/local-runs/jobs.db {kind}.db")
        with contextlib.closing(sqlite3.connect(f"{kind}.db")) as database:
            modes += database.execute("PRAGMA journal_mode").fetchone()
    assert modes == ["wal", "delete"]


def test_a_read_only_folder_is_named_before_any_work(start):
    disk = Disk(start, "locked")
    disk.shell("mount -o remount,ro,bind locked")
    job = write_job("job.yaml")
    run("train", job, "--out", "run")
    for command in (
        ("train", job, "--out", "locked/run"),
        ("train", job, "--out", "locked"),
        ("export", "run", "--onnx", "locked/model.onnx"),
        ("coordinator", "--listen", ":0", "--http", ":0", "--state", "locked"),
        ("credentials", "locked/secrets"),
    ):
        (line,) = run(*command, via=disk.via, code=(1, 2), timeout=60).stderr.splitlines()
        assert "locked" in line and "Read-only file system" in line


def synced_only():
    Path("synced").mkdir()
    library = ROOT / "bazel-bin/tests/libsynced_only.so"
    return ("env", f"LD_PRELOAD={library}", f"SYNCED={Path('synced').absolute()}")


def lose_power(folder):
    """Leaves of a folder in the current one only what was synced, by name and by contents."""

    def restore(path, note):
        kept = note.read_bytes() if note.exists() else b""
        if note.suffix == ".file":
            return path.write_bytes(kept)
        path.mkdir()
        for line in kept.decode().splitlines():
            restore(path / line.split(" ", 1)[1], note.with_name(line.split(" ", 1)[0]))

    shutil.rmtree(folder)
    restore(Path("disk"), Path(f"synced/{Path.cwd().stat().st_ino}.folder"))
    Path("disk", folder).rename(folder)


def test_a_coordinator_keeps_what_it_acknowledged_through_a_loss_of_power(start_cluster):
    cluster = start_cluster(via=synced_only())
    cluster.via = ()
    worker = cluster.add("worker")
    job = write_job("job.yaml")
    run("submit", job)
    finished = run_json("watch", "1")
    run("submit", job, *FOR_EVER)
    gets_further("2")
    paused = run_json("pause", "2")
    worker.stop(signal.SIGKILL)
    run("submit", job)
    cluster.coordinator.stop(signal.SIGKILL)
    lose_power("state")

    cluster.start_coordinator(cluster.coordinator.address)
    assert [it["state"] for it in run_json("jobs")] == ["QUEUED", "PAUSED", "SUCCEEDED"]
    assert result(run_json("fetch", "1", "--out", "run")) == result(finished)
    assert run_json("evaluate", "run")["eval"] == finished["eval"]
    assert run_json("status", "2")["checkpoints"] == paused["checkpoints"] == [paused["steps"]]
    assert_undisturbed_so_far("2", job)


def test_a_finished_run_is_whole_after_a_loss_of_power():
    job = write_job("job.yaml", checkpoint={"every_steps": 3})
    run("train", job, "--out", "runs/a/b", via=synced_only())

    def contents():
        files = (it for it in Path("runs").rglob("[!.]*") if it.is_file())
        return {it: it.read_bytes() for it in files if "tensorboard" not in it.parts}

    before = contents()
    lose_power("runs")
    # An old checkpoint may come back.
    assert contents().items() >= before.items()
    assert Path("runs/a/b/model.safetensors") in before


def test_a_private_cluster_links_its_own_files_and_leaves_the_users_alone(start):
    def links(folder):
        with contextlib.suppress(FileNotFoundError):
            return [it.stat().st_nlink for it in Path(folder).glob("step-*.safetensors")]
        return []

    job = write_job("job.yaml", checkpoint={"every_steps": 10**6})
    umask = "sh", "-c", 'umask 027 && exec "$@"', "sh"
    run("train", job, "--out=run", via=umask)
    files = [it for it in Path("run").rglob("*") if it.is_file()]
    assert {(it.stat().st_mode & 0o777, it.stat().st_nlink) for it in files} == {(0o640, 1)}

    def while_training(*flags, condition):
        process = start(LOCKSTEP, "train", job, *FOR_EVER, *flags)
        wait_until(condition)
        process.terminate()
        process.wait(timeout=60)

    # The run's folder, the coordinator and the worker have the one file.
    while_training("--resume=run", condition=lambda: 3 in links("run/checkpoints"))
    own = shutil.copy(max(Path("run/checkpoints").glob("step-*.safetensors")), "own.safetensors")
    Path(own).chmod(0o400)
    before = Path(own).stat().st_ctime_ns
    often = "--set=checkpoint.every_steps=100"
    while_training(
        "--resume", own, often, "--out=new", condition=lambda: 2 in links("new/checkpoints")
    )
    assert Path(own).stat().st_ctime_ns == before


@pytest.mark.full
def test_a_client_that_stops_reading_or_writing_is_cut_off(start_cluster):
    cluster = start_cluster("--heartbeat-timeout", 1)
    Path(f"state/artifacts/{'a' * 64}").write_bytes(bytes(64 << 20))
    ended = threading.Event()

    def half_an_upload():
        yield _api.message("UploadArtifactRequest", chunk=b"start")
        ended.wait(100)

    def errors():
        found = cluster.coordinator.metrics()
        return sum(count for (name, *_), count in found.items() if "rpc_errors" in name)

    token = {"metadata": cluster.coordinator.metadata}
    with grpc.insecure_channel(cluster.coordinator.address) as channel:
        request = _api.message("DownloadArtifactRequest", sha256="a" * 64)
        download = _api.method(channel, "ArtifactService.DownloadArtifact")(request, **token)
        upload = _api.method(channel, "ArtifactService.UploadArtifact").future(
            half_an_upload(), **token
        )
        assert next(download).chunk
        wait_until(lambda: list(Path("state/artifacts").glob(".partial*")))
        assert run_json("submit", write_job("job.yaml"))["job"] == "1"
        try:
            assert upload.exception(timeout=60).code() == grpc.StatusCode.CANCELLED
        finally:
            ended.set()
        wait_until(lambda: errors() == 2)
    assert [it.name for it in Path("state/artifacts").iterdir()] == ["a" * 64]


@pytest.mark.parametrize("change", ["image", "deletion", "shard", "array"])
def test_data_that_changes_in_mid_run_fails_the_job_and_its_checkpoint_stays(cluster, change):
    written = write_classes("data")
    file, path = written[5][0], "data"
    if change == "shard":
        write_shard(file := (path := Path("shard.tar")), written)
    elif change == "array":
        np.save(file := Path("data/x_train.npy"), random_split(40)[0])
        np.save("data/y_train.npy", np.arange(40) % 3)
    cluster.add("worker", "--data-root", ".")
    run("submit", image_job(path, {"holdout": 0}, checkpoint={"every_steps": 50}), *FOR_EVER)
    status_when("1", lambda summary: summary["checkpoints"])
    if change == "deletion":
        file.unlink()
    else:
        # The size stays, and so does all that would be parsed.
        with file.open("r+b") as opened:
            content = opened.read()
            opened.seek(content.rindex(b"IEND") + 7 if change == "shard" else len(content) - 1)
            opened.write(b"\1")
    summary = run_json("watch", "1", code=2)
    assert str(file) in summary["error"]
    assert ("cannot be opened" if change == "deletion" else "has changed") in summary["error"]
    assert run_json("fetch", "1", "--out", "run", code=1)["checkpoints"]
