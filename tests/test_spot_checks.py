"""Workers catch one of their number that computes wrongly, and the job ends with the right bits."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    ROOT,
    assert_undisturbed_so_far,
    curves,
    descendants,
    gets_further,
    in_ci,
    random_split,
    result,
    run,
    run_json,
    status_when,
    wait_until,
    write_idx,
    write_job,
)

WRONG = ("env", f"LD_PRELOAD={ROOT}/bazel-bin/tests/libwrong_rounding.so")
UPLOAD = "--upload-data"
SELDOM = "--set=checkpoint.every_seconds=1000"
OFTEN = {"checkpoint": {"every_seconds": 0.3}}
# A frozen tensor stays as it is, so the test can find it in a trainer's memory.
MARK = np.linspace(0.11, 0.23, 16, dtype=np.float32)

pytestmark = pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="reaches into the processes")


def marked_job(**changes):
    model = {"layers": ["flatten", {"linear": 16}, "relu", {"linear": 10}]}
    run("train", write_job("start.yaml", model=model), "--out=start", "--set=max_steps=1")
    save_file(load_file("start/model.safetensors") | {"1.bias": MARK}, "marked.safetensors")
    model |= {"weights": "marked.safetensors", "freeze": ["1.bias"]}
    return write_job("job.yaml", model=model, **OFTEN, **changes)


def job_on_files(**changes):
    """A wrong worker would make other synthetic data, and be refused for that."""
    return write_job("job.yaml", data={"path": write_idx("data", random_split(229))}, **changes)


def flip_a_bit(pid):
    """In every copy of the mark that the process has."""
    flipped = MARK.copy()
    flipped.view(np.uint32)[5] ^= 1 << 20
    count = 0
    os.kill(pid, signal.SIGSTOP)
    try:
        with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
            maps = Path(f"/proc/{pid}/maps").read_text()
            for begin, end in re.findall(r"^(\w+)-(\w+) rw-p \w+ 00:00 0 *$", maps, re.MULTILINE):
                with contextlib.suppress(OSError):
                    begin = memory.seek(int(begin, 16))
                    region = memory.read(int(end, 16) - begin)
                    for found in re.finditer(re.escape(MARK.tobytes()), region):
                        memory.seek(begin + found.start())
                        count += bool(memory.write(flipped.tobytes()))
    except PermissionError:
        pytest.skip("needs leave to write to another process's memory")
    finally:
        os.kill(pid, signal.SIGCONT)
    assert count > 0


def name_of(worker):
    return next(it["name"] for it in run_json("workers") if it["address"] == worker.address)


def losses(*arguments):
    return {int(row["step"]): row["loss"] for row in curves(*arguments) if row["loss"]}


@pytest.mark.parametrize("rank", in_ci([0, 2], 0))
def test_a_flipped_bit_is_caught_and_undone(cluster, rank):
    job = marked_job()
    workers = sorted((cluster.add("worker") for _ in range(3)), key=name_of)
    run("submit", job, *FOR_EVER, SELDOM, "--set=workers={min: 2, max: 3}")
    gets_further("1", workers=3)
    saved = run_json("pause", "1")["steps"]
    run("resume", "1")
    gets_further("1", workers=3, state="RUNNING")
    flip_a_bit(workers[rank].trainer())
    gets_further("1")
    # The check before a checkpoint finds it, if no other has by then.
    assert run_json("pause", "1")["rollbacks"] == [saved]
    run("resume", "1")
    gets_further("1", workers=2, state="RUNNING")

    wrong = name_of(workers[rank])
    assert re.search(rf"worker {wrong} got the state after .* wrong", run("logs", "1").stdout)
    assert re.search(rf"{wrong} .*set aside", run("workers").stdout)
    assert_undisturbed_so_far("1", job)
    # What the job had recorded while it was wrong is gone.
    recorded = losses("1")
    assert recorded == losses(run_json("jobs", "--local")[0]["job"], "--local")

    run("drain", wrong, "--undo")
    run("resume", "1")
    gets_further("1", workers=3)


def test_a_flipped_bit_does_not_spread_when_the_members_change(cluster):
    job = marked_job()
    workers = sorted((cluster.add("worker") for _ in range(4)), key=name_of)
    run("submit", job, *FOR_EVER, SELDOM, "--set=workers={min: 2, max: 4}")
    gets_further("1", workers=4)
    # The others wait for this one, and so cannot check anything before it is gone.
    workers[3].signal_all(signal.SIGSTOP)
    flip_a_bit(workers[0].trainer())
    workers[3].signal_all(signal.SIGKILL)
    summary = status_when("1", lambda it: it["rollbacks"])
    assert summary["rollbacks"] == [0]


@pytest.mark.parametrize("sync", in_ci(["allreduce", "parameter_server"], "allreduce"))
def test_a_worker_that_is_always_slightly_wrong_is_caught_before_its_first_step(cluster, sync):
    job = job_on_files(**OFTEN)
    cluster.add("server")
    for _ in range(2):
        cluster.add("worker")
    run(
        "submit",
        job,
        UPLOAD,
        *FOR_EVER,
        "--set=workers={min: 2, max: 3}",
        f"--set=sync.kind={sync}",
    )
    status_when("1", lambda summary: summary["checkpoints"])
    wrong = name_of(cluster.add("worker", via=WRONG))
    status_when("1", lambda summary: summary["rollbacks"])
    gets_further("1", workers=2, state="RUNNING")
    assert f"worker {wrong} got a shard's gradient after" in run("logs", "1").stdout
    assert_undisturbed_so_far("1", job)


def test_two_workers_that_nothing_can_judge_pause_the_job(cluster):
    job = job_on_files()
    sound, wrong = cluster.add("worker"), cluster.add("worker", via=WRONG)
    run("submit", job, UPLOAD, "--set=workers={min: 1, max: 2}")
    paused = run_json("watch", "1", timeout=60, code=1)
    assert paused["state"] == "PAUSED" and "a look at its workers" in paused["waiting_for"]
    (line,) = [it for it in run("logs", "1").stdout.splitlines() if "disagree" in it]
    assert name_of(sound) in line and name_of(wrong) in line

    run("drain", name_of(wrong))
    run("resume", "1")
    assert result(run_json("watch", "1", timeout=60)) == result(run_json("train", job))


def test_without_spot_checks_the_wrong_worker_goes_unnoticed_until_verify(cluster):
    job = job_on_files(spot_checks=False)
    cluster.add("worker")
    cluster.add("worker", via=WRONG)
    run("submit", job, UPLOAD, "--set=workers={min: 2, max: 2}")
    assert result(run_json("watch", "1", timeout=60)) != result(run_json("train", job))
    run("fetch", "1", "--out=run")
    assert run_json("verify", "run", code=1)["differs_at_step"] <= 1


@pytest.mark.parametrize("workers", [2, 3])
def test_train_ends_with_the_right_bits_or_says_how_to(start, workers):
    job = marked_job(epochs=100_000, eval={"every_epochs": 100_000})
    command = (LOCKSTEP, "train", job, "--out=run", f"--workers={workers}")
    with open("errors", "w") as errors:
        train = start(*command, stderr=errors, stdout=subprocess.DEVNULL)
    wait_until(lambda: list(Path("run/checkpoints").glob("step-*[1-9]*.safetensors")))
    # Not rank 0, which may hold a checkpoint that has been checked and is not yet written.
    last = max((pid for pid, role in descendants(train.pid).items() if role == "worker"), key=str)
    flip_a_bit(next(iter(descendants(last))))
    if workers == 3:
        wait_until(lambda: "resuming from step" in Path("errors").read_text())
        train.send_signal(signal.SIGINT)
    assert train.wait(timeout=60) == 1
    said = Path("errors").read_text()
    assert ("set aside" if workers == 3 else "no third computation") in said
    assert "--resume" in said
    assert run_json("verify", "run")["verified"]
