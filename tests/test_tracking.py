"""The record of runs: lists, comparisons, curves, TensorBoard, tags and notes."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    curves,
    gets_further,
    refusal,
    result,
    run,
    run_json,
    wait_until,
    write_job,
)


def tensorboard(folder):
    everything = EventAccumulator(f"{folder}/tensorboard", size_guidance={"tensors": 0})
    return everything.Reload()


def scalars(folder, tag):
    found = tensorboard(folder) if Path(folder, "tensorboard").exists() else None
    events = found.Tensors(tag) if found and tag in found.Tags()["tensors"] else []
    return [(event.step, event.tensor_proto.float_val[0]) for event in events]


def start(*arguments):
    return subprocess.Popen([LOCKSTEP, *map(str, arguments)], stdout=subprocess.PIPE, text=True)


def test_tensorboard_and_csv_have_every_step():
    schedule = {"kind": "step", "gamma": 0.5}
    job = write_job("job.yaml", name="=1+1", schedule=schedule, log={"every_steps": 1})
    done = run("train", job, "--workers=2", "--out=run", "--json")
    summary = json.loads(done.stdout)
    printed = [
        float(line.split()[5]) for line in done.stderr.splitlines() if line.startswith("step")
    ]
    steps, losses = zip(*scalars("run", "train/loss"), strict=True)
    assert steps == tuple(range(1, 11))
    assert losses == pytest.approx(printed, rel=1e-3)
    assert losses[-1] == summary["train_loss"]
    rates = [rate for _, rate in scalars("run", "train/learning_rate")]
    assert rates == pytest.approx([0.003] * 5 + [0.0015] * 5)
    for figure in ("loss", "top1", "top5"):
        first, last = scalars("run", f"eval/{figure}")
        assert (first[0], *last) == (5, 10, pytest.approx(summary["eval"][figure]))
    (content,) = tensorboard("run").PluginTagToContent("hparams").values()
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["optimizer.lr"].number_value == 0.003
    assert settings["optimizer.kind"].string_value == "adamw"

    rows = curves(summary["job"], "--local")
    assert [float(row["loss"]) for row in rows] == pytest.approx(losses, rel=1e-8)
    assert [row["step"] for row in rows if row["eval_top1"]] == ["5", "10"]
    assert rows[0]["name"] == "'=1+1"

    # Going back replaces what came after.
    again = ("--resume=run/checkpoints/step-00000005.safetensors", "--set=optimizer.lr=0.5")
    run("train", job, *again, "--out=run")
    assert [step for step, _ in scalars("run", "train/loss")] == list(steps)
    assert scalars("run", "train/learning_rate")[-1] == (10, 0.25)


def test_a_clusters_curve_is_live_and_whole_through_kills(cluster):
    workers = [cluster.add("worker"), cluster.add("worker")]
    job = run_json("submit", write_job("job.yaml", workers={"max": 2}), *FOR_EVER)["job"]
    with start("fetch", job, "--out=run", "--follow") as fetch:
        wait_until(lambda: len(scalars("run", "train/loss")) > 300)
        (first,) = [it for it in workers if it.metrics()["lockstep_train_rank", job] == 0]
        first.stop(signal.SIGKILL)
        gets_further(job, recoveries=1)
        cluster.coordinator.stop(signal.SIGKILL)
        cluster.start_coordinator(cluster.coordinator.address)
        gets_further(job)
        steps = run_json("pause", job)["steps"]
        run("cancel", job)
        fetch.communicate(timeout=60)
    assert [step for step, _ in scalars("run", "train/loss")] == list(range(1, steps + 1))
    assert len(curves(job)) == steps


def test_local_runs_are_recorded_at_once_and_can_be_sought_and_repeated():
    job = write_job("job.yaml", project="rates")
    rates = ["0", "0.01", "1e-3", "1e-5"]
    started = [
        start("train", job, "--json", f"--set=optimizer.lr={it}", f"--set=name=lr {it}")
        for it in rates
    ]
    summaries = [json.loads(process.communicate(timeout=300)[0]) for process in started]
    ids = [summary["job"] for summary in summaries]
    assert sorted(ids) == ["1", "2", "3", "4"]
    assert [run_json("status", it, "--local") for it in ids] == summaries
    assert summaries[0]["data_fingerprint"].startswith("229+46 samples")
    assert summaries[0]["machines"] == [subprocess.getoutput("uname -n")]

    def found(*flags):
        return [ids.index(it["job"]) for it in run_json("jobs", "--local", *flags)]

    assert found("--sort=optimizer.learning_rate") == [0, 3, 2, 1]
    assert found("--sort=loss", "--where=optimizer.lr <= 0.001", "--limit=2") == [2, 3]
    assert found("--name=LR 1e*", "--state=succeeded", "--sort=name", "--reverse") == [3, 2]
    assert found("--project=other") == found("--where=top1>1") == []
    assert "neither a key" in refusal("jobs", "--local", "--sort=optimiser")
    assert "expected KEY=VALUE" in refusal("jobs", "--local", "--where=top1")

    assert run_json("compare", *ids[:2], "--local")["settings"] == {
        "name": ["lr 0", "lr 0.01"],
        "optimizer.lr": ["0", "0.01"],
    }
    assert "top-1" in run("compare", *ids, "--local").stdout
    assert "validation loss" in run("logs", ids[0], "--local").stdout
    assert result(run_json("train", "--from", ids[0], "--set=optimizer.lr=0.01")) == result(
        summaries[1]
    )
    assert "no job" in refusal("train", "--from=99")


def test_a_past_job_is_submitted_again_with_changes(cluster):
    cluster.add("worker")
    first = run_json("submit", write_job("job.yaml"))["job"]
    second = run_json("submit", "--from", first, "--set=epochs=1")["job"]
    assert run_json("watch", second)["steps"] == 5
    assert run_json("compare", first, second)["settings"] == {"epochs": ["2", "1"]}


def test_a_killed_run_is_not_shown_as_running_and_no_record_stops_a_run(monkeypatch):
    with start("train", write_job("job.yaml"), *FOR_EVER) as process:
        wait_until(lambda: run_json("jobs", "--local", "--state=running", "--where=steps>0"))
        process.kill()
    assert run_json("status", 1, "--local")["state"] == "FAILED"
    monkeypatch.setenv("XDG_STATE_HOME", "/proc/nowhere")
    assert "cannot record the run" in run("train", "job.yaml").stderr


def test_a_local_run_is_deleted_from_the_record_and_keeps_its_folder():
    job = write_job("job.yaml", epochs=1)
    for folder in ("first", "second"):
        run("train", job, "--out", folder)
    assert "delete that instead" in refusal("delete", 2, "--local", "--artifacts")
    assert "3" in refusal("delete", 2, 3, "--local")
    assert "RUNNING" in refusal("jobs", "--local", "--state=runing")
    assert "optimizer.lr" in refusal("jobs", "--local", "--where=lr<1")
    run("delete", 2, "--local")
    assert Path("second/model.safetensors").exists()
    run("train", job, "--out=third")
    assert [it["job"] for it in run_json("jobs", "--local")] == ["3", "1"]


def test_tags_and_notes_are_changed_while_a_local_run_goes_on():
    with start("train", write_job("job.yaml", tags=["a", "b"]), *FOR_EVER, "--out=run") as train:
        try:
            wait_until(lambda: run_json("jobs", "--local", "--tag=a", "--where=steps>0"))
            run("annotate", 1, "--local", "--untag=a", "--tag=größer", "--notes=one\ntwo")
        finally:
            train.terminate()
    for summary in (
        run_json("status", 1, "--local"),
        json.loads(Path("run/summary.json").read_text()),
    ):
        assert (summary["tags"], summary["notes"]) == (["b", "größer"], "one\ntwo")


def test_tags_and_notes_have_limits_and_outlast_a_restart(cluster):
    run("submit", write_job("job.yaml", tags=["base", "old"]))
    run("submit", "job.yaml", "--set=tags=[base]")
    run("cancel", 2)
    run("annotate", 1, 2, "--tag==1+1", "--notes=Ask Vera.")
    for flags, cause in [
        (["--tag=a,b"], "no comma"),
        (["--tag=" + "x" * 65], "1 to 64 bytes"),
        (["--tag=\x1b[2J"], "printable"),
        ([f"--tag={i}" for i in range(31)], "at most 32"),
        (["--notes=" + "x" * 16385], "16"),
        (["--notes=\udcff"], "UTF-8"),
        (["3", "--tag=lost"], "no job"),
    ]:
        assert cause in refusal("annotate", 1, *flags)
    assert "tags: expected" in refusal("submit", "job.yaml", "--set=tags=['a,b']")
    cluster.coordinator.stop(signal.SIGKILL)
    cluster.start_coordinator(cluster.coordinator.address)

    def found(*flags):
        return [it["job"] for it in run_json("jobs", *flags)]

    assert run_json("status", 1)["tags"] == ["base", "old", "=1+1"]
    assert found("--tag=base") == found("--where=notes=*vera*") == ["2", "1"]
    assert found("--tag=base", "--tag=o*") == ["1"]
    assert found("--where=tag!=old") == ["2"]
    assert "Ask Vera." in run("status", 2).stdout
