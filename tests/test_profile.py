"""Traces, and what the analysis makes of them."""

import json
import os
import signal
import subprocess
import threading
import time
from collections import defaultdict
from pathlib import Path

import pytest

from tests.harness import FOR_EVER, gets_further, refusal, result, run, run_json, write_job
from tests.images import image_job, write_classes


def read_trace(path):
    """Returns the spans by process, and each arrow as the times and processes of its two ends."""
    events = json.loads(Path(path).read_text())["traceEvents"]
    names = {it["pid"]: it["args"]["name"] for it in events if it["name"] == "process_name"}
    spans, arrows = defaultdict(list), defaultdict(dict)
    for event in events:
        if event["ph"] == "X":
            spans[names[event["pid"]].partition(" (")[0]].append(event)
        elif event["ph"] in "sf":
            assert event["ph"] not in arrows[event["id"]]
            arrows[event["id"]][event["ph"]] = event["ts"], event["pid"]
    return spans, [(ends["s"], ends["f"]) for ends in arrows.values()]


def assert_tracks_nest(spans):
    for track in {span["tid"] for span in spans}:
        open_until = []
        for span in sorted(
            (it for it in spans if it["tid"] == track), key=lambda it: (it["ts"], -it["dur"])
        ):
            open_until = [end for end in open_until if end > span["ts"] + 0.002]
            assert not open_until or span["ts"] + span["dur"] <= open_until[-1] + 0.002, span
            open_until.append(span["ts"] + span["dur"])


@pytest.mark.parametrize("flags", [(), ("--workers=2",), ("--workers=2", "--servers=2")])
def test_a_trace_has_every_process_and_changes_no_bit(flags):
    job = write_job("job.yaml", epochs=4, checkpoint={"every_steps": 3})
    traced = run_json("train", job, *flags, "--out=run", "--set=profile={start_step: 4, steps: 9}")
    assert result(traced) == result(run_json("train", job))

    spans, arrows = read_trace("run/trace.json")
    assert len(spans) == 1 + 2 * len(flags) - bool(flags)
    for process, own in spans.items():
        assert_tracks_nest(own)
        counted = "update" if process.startswith("server") else "step"
        assert [it["args"]["step"] for it in own if it["name"] == counted] == list(range(4, 13))
    kinds = {span["cat"] for span in spans["worker 0"]}
    assert kinds >= {"forward", "backward", "evaluation", "checkpoint"}
    assert ("transfer" in kinds) == bool(flags) == (len(arrows) >= 2 * 9)

    profile = run_json("profile", "run")
    assert (profile["first_step"], profile["last_step"]) == (4, 12)
    assert sum(worker["samples"] for worker in profile["workers"]) == pytest.approx(
        (7 * 53 + 2 * 17) / 9
    )
    (first,) = [it for it in profile["operators"] if (it["name"], it["layer"]) == ("conv2d", "0")]
    assert first["flops"] == pytest.approx((7 * 53 + 2 * 17) / 9 * 2 * 100 * 16 * 27)
    steps = [it["dur"] for own in spans.values() for it in own if it["name"] == "step"]
    parts = [
        profile["step"][it]
        for it in ("data_wait", "forward", "backward", "communication", "update")
    ]
    assert sum(parts) == pytest.approx(sum(steps) / len(steps) / 1e6, rel=1e-3)
    text = run("profile", "run").stdout
    for words in (
        "communication not hidden",
        "GFLOP/S",
        "conv2d",
        "activations",
        profile["advice"],
    ):
        assert words in text


def test_a_whole_run_is_traced_as_far_as_fits():
    job = write_job("job.yaml", epochs=200, eval={"every_epochs": 200}, shard_size=2, profile=True)
    assert "which is all that fits" in run("train", job, "--out=run", "--set=max_steps=600").stderr
    assert 100 < run_json("profile", "run")["last_step"] < 600
    assert Path("run/trace.json").stat().st_size < 64 << 20
    assert {span["cat"] for span in read_trace("run/trace.json")[0]["worker 0"]} >= {
        "data",
        "update",
    }


@pytest.mark.parametrize("sync", ["allreduce", "parameter_server"])
def test_a_running_job_is_traced_on_one_clock(cluster, sync):
    def ahead(seconds):
        return "unshare", "--time", f"--monotonic={seconds}", "--kill-child"

    if subprocess.run([*ahead(1), "true"], capture_output=True).returncode != 0:
        pytest.skip("needs time namespaces")
    cluster.add("worker")
    cluster.add("worker", via=ahead(5000))
    cluster.add("server", via=ahead(70_000))
    job = run_json("submit", write_job("job.yaml", workers={"min": 2}, sync=sync), *FOR_EVER)["job"]
    gets_further(job, workers=2)
    profile = run_json("profile", job, "--steps=10")
    assert profile["last_step"] - profile["first_step"] == 9
    _, arrows = read_trace("trace.json")
    assert len(arrows) >= 20
    for (sent, sender), (arrived, receiver) in arrows:
        assert sender != receiver
        # The clocks differ by hours, and are corrected to within a round trip on a busy machine.
        assert -2e4 < arrived - sent < 1e7
    assert gets_further(job)["recoveries"] == 0


def test_an_input_bound_job_is_named_with_or_without_a_trace():
    write_classes("data", 4, size=(900, 900))
    job = image_job(
        "data",
        {"transforms": [{"resize": [12, 12]}], "holdout": 0},
        epochs=6,
        eval={"every_epochs": 6},
    )
    assert run_json("train", job, "--out=plain")["bottleneck"] == "input"
    run("train", job, "--out=traced", "--set=profile=true")
    for folder in ("plain", "traced"):
        assert "input-bound: worker 0" in run("profile", folder).stdout
    assert "not a run's folder" in refusal("profile", "data")


def test_a_slow_worker_is_named(cluster):
    _, slow = cluster.add("worker"), cluster.add("worker")
    data = {"synthetic": {"shape": [3, 64, 64], "samples": 64_000}}
    job_file = write_job("job.yaml", workers={"min": 2}, data=data, batch_size=64, shard_size=32)
    job = run_json("submit", job_file, *FOR_EVER)["job"]
    gets_further(job, workers=2)
    trainer, done = slow.trainer(), threading.Event()

    def throttle():
        while not done.is_set():
            for how, seconds in ((signal.SIGSTOP, 0.02), (signal.SIGCONT, 0.003)):
                os.kill(trainer, how)
                time.sleep(seconds)

    throttler = threading.Thread(target=throttle)
    throttler.start()
    try:
        profile = run_json("profile", job, "--steps=8")
    finally:
        done.set()
        throttler.join()
    assert profile["bottleneck"] == "straggler"
    assert f"/{slow.process.pid})" in profile["slowest_worker"]
    assert profile["slowest_worker"] in profile["advice"]
