"""The Python client."""

import pickle
import signal
from pathlib import Path

import numpy as np
import pytest

import lockstep
from tests.harness import (
    AWKWARD_JOB,
    result,
    run,
    run_json,
    wait_until,
    write_credentials,
    write_job,
)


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
