"""The Python client."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import lockstep
from tests.harness import (
    AWKWARD_JOB,
    FOR_EVER,
    LOCKSTEP,
    gets_further,
    refusal,
    result,
    run,
    run_json,
    wait_until,
    write_credentials,
    write_job,
)
from tests.images import image_job, write_classes
from tests.language import labelled, save_model, write_text_job
from tests.test_pretrained import COMMIT, hub, pretrained_job  # noqa: F401


def test_it_submits_watches_and_fetches_through_a_restart(start_cluster):
    write_credentials("--user", "alice")
    as_node = ("--credentials", "secrets/cluster.json")
    cluster = start_cluster(*as_node)
    run("train", write_job("job.yaml"), "--out", "first")
    weights = Path("first/model.safetensors").absolute()
    expected = run_json("train", "job.yaml", "--set", f"model.weights={weights}", "--set", "seed=3")

    with lockstep.Client(credentials="secrets/alice.json") as client:
        job = client.submit("job.yaml", settings={"seed": np.int64(3)}, weights=weights)
        updates = client.watch(job.id)
        assert (next(updates).job.state, job.owner) == ("QUEUED", "alice")
        cluster.coordinator.stop(signal.SIGKILL)
        cluster.start_coordinator(cluster.coordinator.address)
        cluster.add("worker", *as_node)
        notes = [note for update in updates for note in update.notes]
        assert notes.count("started on 1 worker") == 1
        done = client.wait(job.id)
        assert (done.weights_sha256, done.train_loss) == result(expected)[:2]
        client.fetch(job.id, "run")
        assert run_json("evaluate", "run")["eval"] == expected["eval"]
        with pytest.raises(lockstep.Error, match="another run"):
            client.fetch(job.id, "first")


def test_it_looks_after_jobs_and_explains_refusals(cluster):
    with lockstep.Client() as client:
        ids = [client.submit(AWKWARD_JOB, request_id=str(n % 102)).id for n in range(104)]
        assert [job.id for job in client.jobs()] == ids[:102][::-1]
        assert client.set_priority("1", -3).priority == -3
        client.pause("1")
        wait_until(lambda: client.status("1").state == "PAUSED")
        assert client.resume("1").state == "QUEUED"
        with pytest.raises(lockstep.Error, match="still QUEUED"):
            client.wait("1", timeout=0)
        assert client.cancel("1").ended
        client.delete("1")
        for call, code, words in [
            (lambda: client.status("1"), "NOT_FOUND", "1"),
            (lambda: client.fetch("2", "run"), "FAILED_PRECONDITION", "no weights"),
            (lambda: client.submit(AWKWARD_JOB | {"epoch": 1}), "INVALID_ARGUMENT", "epochs"),
        ]:
            with pytest.raises(lockstep.Error, match=words) as caught:
                call()
            assert pickle.loads(pickle.dumps(caught.value)).code == code


@pytest.mark.parametrize("has_program", [True, False])
def test_a_fetched_folder_knows_its_classes(cluster, monkeypatch, has_program):
    if has_program:
        monkeypatch.setenv("PATH", str(LOCKSTEP.parent), os.pathsep)
    write_classes("data")
    cluster.add("worker", "--data-root=data")
    with lockstep.Client() as client:
        client.fetch(client.wait(client.submit(image_job("data", epochs=15)).id).id, "ours")
    run("fetch", "1", "--out=theirs")
    shutil.rmtree("data")
    write_classes("new", 2, ["green", "red"])
    assert run_json("evaluate", "ours", "--set=data.path=new")["eval"]["top1"] == 1
    Path("new/red").rename("new/pink")
    assert '"pink", which the training set does not' in refusal(
        "evaluate", "ours", "--set=data.path=new"
    )
    ours, theirs = ({it.name for it in Path(folder).iterdir()} for folder in ("ours", "theirs"))
    assert ours == theirs if has_program else {"inputs.json", "checkpoints"} < ours < theirs


def test_its_first_calls_may_come_from_several_threads(cluster):
    run("submit", write_job("job.yaml"))
    script = (
        "import sys, lockstep; from concurrent.futures import ThreadPoolExecutor;"
        "sys.setswitchinterval(1e-6); it = lockstep.Client();"
        "assert {job.id for job in ThreadPoolExecutor(16).map(it.status, ['1'] * 16)} == {'1'}"
    )
    for _ in range(3):
        subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_pause_and_cancel_return_once_the_job_is_saved(cluster):
    cluster.add("worker")
    run("submit", write_job("job.yaml"), *FOR_EVER)
    with lockstep.Client() as client:
        gets_further("1")
        assert client.pause("1").state == "PAUSED"
        client.resume("1")
        gets_further("1", state="RUNNING")
        job = client.cancel("1")
    assert (job.state, job.steps) == ("CANCELLED", run_json("status", "1")["checkpoints"][-1])


@pytest.mark.usefixtures("fit", "hub")
def test_it_gets_pretrained_weights_uploads_data_and_estimates_memory(cluster):
    cluster.add("worker", "--memory=150MB")
    with lockstep.Client() as client:
        job = client.submit(pretrained_job(), upload_data=True)
        assert run_json("status", job.id)["pretrained"].endswith(COMMIT)
        assert "the job needs" in wait_until(lambda: client.status(job.id).waiting_for)
        # Its paths are relative to the current folder.
        small = yaml.safe_load(Path(image_job("data", batch_size=4)).read_text())
        done = client.wait(client.submit(small, upload_data=True, request_id="a").id, timeout=120)
        assert done.weights_sha256 == run_json("train", "job.yaml")["weights_sha256"]
        assert client.submit(small, upload_data=True, request_id="a").id == done.id
        assert any("started on 1 worker" in it["text"] for it in client.logs(done.id))
        assert [it["role"] for it in client.workers()] == ["worker"]


@pytest.mark.usefixtures("fit")
def test_it_trains_on_text_and_predicts(cluster):
    cluster.add("worker")
    save_model("distilbert")
    with lockstep.Client() as client:
        job = client.submit(write_text_job("distilbert", labelled(11)))
        done = client.attach(job.id, progress=False)
    texts = ["the cat: sat", '--a "dog"\nran']
    assert done.predict(texts=texts) == run_json(
        "predict", done.out, *(f"--text={it}" for it in texts)
    )


@pytest.mark.usefixtures("fit")
def test_refusals_have_their_codes_through_the_program(start_cluster):
    write_credentials("--user", "alice", "--viewer", "vera")
    start_cluster("--credentials", "secrets/cluster.json")
    for name, changes, code in [
        ("alice", {"epoch": 1}, "INVALID_ARGUMENT"),
        ("alice", {"priority": 1}, "PERMISSION_DENIED"),
        ("vera", {}, "PERMISSION_DENIED"),
    ]:
        client = lockstep.Client(credentials=f"secrets/{name}.json")
        with client, pytest.raises(lockstep.Error) as caught:
            client.submit(AWKWARD_JOB | changes)
        assert caught.value.code == code, caught.value


def test_without_the_program_it_says_what_needs_it(cluster):
    cluster.add("worker")
    text = {"task": "causal_lm", "model": {"pretrained": "a/b"}, "data": {"path": "a.txt"}}
    pretrained = AWKWARD_JOB | {"model": {"arch": "resnet18", "pretrained": True}}
    with lockstep.Client() as client:
        client.wait(client.submit(AWKWARD_JOB).id, timeout=120)
        assert [it["step"] for it in client.history("1")] == [5, 10]
        for call, what in [
            (lambda: client.submit(text), "text"),
            (lambda: client.submit(pretrained), "model.pretrained"),
            (lambda: client.submit(AWKWARD_JOB, upload_data=True), "upload_data"),
            (lambda: client.attach("1"), "attach"),
            (lambda: client.sweep("sweep.yaml"), "sweep"),
            (lambda: client.fit(None, "mnist"), "fit"),
            (lambda: lockstep.train(AWKWARD_JOB), "train"),
        ]:
            with pytest.raises(lockstep.Error, match=f"{what}.* needs the program") as caught:
                call()
            assert caught.value.code == "UNIMPLEMENTED"


@pytest.mark.usefixtures("fit")
def test_a_sweep_outlives_its_client_and_its_jobs_can_be_annotated_and_repeated(cluster):
    plan = {"job": AWKWARD_JOB, "parameters": {"optimizer.lr": [1e-6, 0.01], "seed": [3]}}
    with lockstep.Client() as client:
        first = client.sweep(plan | {"metric": "loss"}, settings={"epochs": 3})
        second = client.sweep(plan | {"job": write_job("job.yaml")})
        with pytest.raises(lockstep.Error, match="is still"):
            client.wait_sweep(first.id, timeout=0)
        assert client.cancel_sweep(second.id).state == "CANCELLED"
    cluster.add("worker")
    with lockstep.Client() as client:
        done = client.wait_sweep(first.id, timeout=120)
        assert (done.state, done.best_settings) == ("SUCCEEDED", {"optimizer.lr": 0.01, "seed": 3})
        assert [it.id for it in client.sweeps()] == [second.id, first.id]
        worse, better = client.trials(first.id)
        assert (better["job"], better["state"], better["epoch"]) == (done.best_job, "SUCCEEDED", 3)
        assert worse["eval_loss"] > better["eval_loss"] == client.status(done.best_job).eval.loss

        client.annotate(done.best_job, tags=["a", "b"], notes="<good>")
        job = client.annotate(done.best_job, untag="a", tags="best")
        assert (set(job.tags), job.notes, job.sweep) == ({"b", "best"}, "<good>", first.id)
        again = client.resubmit(worse["job"], {"optimizer.lr": 0.01})
        assert client.wait(again.id, timeout=120).weights_sha256 == job.weights_sha256
