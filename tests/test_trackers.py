"""Sending runs to a real MLflow server, and to ClearML's client in offline mode."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import urlencode

import pytest

import lockstep
from tests.harness import (
    AWKWARD_JOB,
    closed_port,
    curves,
    fetch,
    gets_further,
    run,
    wait_until,
    write_job,
)

# Every Python that a test starts refuses, and notes, any name or address but loopback's.
ONLY_LOOPBACK = """
import sys

def check(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost", None):
        with open({log!r}, "a") as file:
            print(event, host, file=file)
        raise OSError("only loopback")

sys.addaudithook(check)
"""
COLUMNS = {
    "train/loss": "loss",
    "train/learning_rate": "learning_rate",
    "train/top1": "top1",
    "eval/loss": "eval_loss",
    "eval/top1": "eval_top1",
}


@pytest.fixture(autouse=True)
def contained(fit, tmp_path, monkeypatch):
    log = tmp_path / "reached"
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(ONLY_LOOPBACK.format(log=str(log)))
    Path("clearml.conf").write_text("api {}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), os.pathsep)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("CLEARML_CONFIG_FILE", str(tmp_path / "clearml.conf"))
    monkeypatch.setenv("CLEARML_CACHE_DIR", str(tmp_path / "clearml-cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    with closed_port() as nowhere:
        for name in ("API", "WEB", "FILES"):
            monkeypatch.setenv(f"CLEARML_{name}_HOST", f"http://{nowhere}")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{nowhere}")
        yield
    assert not log.exists(), log.read_text()


class Mlflow:
    def __init__(self, start):
        log = Path("mlflow.log")
        flags = "--backend-store-uri=sqlite:///mlflow.db", "--port=0", "--workers=1"
        variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        with log.open("w") as file:
            command = sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", *flags
            start(*command, stdout=file, stderr=file, env=variables)
        announced = re.compile(r"running on http://(127.0.0.1:[1-9]\d*)")
        self.address = wait_until(lambda: announced.search(log.read_text()), 300)[1]

    def get(self, path, **query):
        return json.loads(fetch(f"{self.address}/api/2.0/mlflow/{path}?{urlencode(query)}"))

    def runs(self, project):
        found = self.get("experiments/get-by-name", experiment_name=project)["experiment"]
        body = json.dumps({"experiment_ids": [found["experiment_id"]]}).encode()
        place, headers = "/api/2.0/mlflow/runs/search", {"Content-Type": "application/json"}
        return json.loads(fetch(self.address + place, data=body, headers=headers)).get("runs", [])

    def points(self, run_id, tag):
        found = self.get("metrics/get-history", run_id=run_id, metric_key=tag, max_results=25000)
        return sorted((it["step"], it["value"]) for it in found.get("metrics", []))

    def file(self, run_id, name):
        (found,) = Path("mlartifacts").glob(f"*/{run_id}/artifacts/{name}")
        return found.read_bytes()


def recorded(rows, column):
    """To float32's precision."""
    points = [(int(it["step"]), float(it[column])) for it in rows if it[column]]
    assert points
    return [(step, pytest.approx(value, rel=2e-7)) for step, value in points]


def track(*arguments, code=0):
    command = sys.executable, "-m", "lockstep.track", *arguments
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == code, done.stderr
    return done


def test_mlflow_gets_a_live_job_and_then_the_rest_with_no_point_twice(start, cluster, monkeypatch):
    server = Mlflow(start)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{server.address}")
    cluster.add("worker")
    project = "it's <ours>"
    job = write_job("job.yaml", project=project, name="first", tags=["old"])
    run("submit", job, "--set=epochs=1000000")
    with lockstep.Client() as client:
        gets_further("1")
        paused = client.pause("1").steps
        sent = client.track("1", "mlflow")
        (live,) = server.runs(project)
        assert (live["info"]["run_id"], live["info"]["status"]) == (sent, "RUNNING")
        assert server.points(sent, "train/loss") == recorded(curves("1"), "loss")

        def pause_until_it_is_sent(row):
            if row["step"] <= paused:
                return False
            steps = client.pause("1").steps
            return bool(wait_until(lambda: len(server.points(sent, "train/loss")) == steps, 300))

        assert {"key": "lockstep.tags", "value": "old"} in live["data"]["tags"]
        run("annotate", "1", "--untag=old")
        client.resume("1")
        done = client.attach("1", out="run", track="mlflow", callbacks=[pause_until_it_is_sent])
    # The job's folder is the same run, and another run of the same job is not.
    assert track("mlflow", "run").stdout == sent + "\n"
    other = lockstep.train("job.yaml", track="mlflow", progress=False)

    second, first = server.runs(project)
    assert (first["info"]["run_name"], first["info"]["status"]) == ("first", "KILLED")
    assert "lockstep.tags" not in [it["key"] for it in first["data"]["tags"]]
    for tag, column in COLUMNS.items():
        assert server.points(sent, tag) == recorded(curves("1"), column)
    assert server.file(sent, "best.safetensors") == done.weights.read_bytes()
    found = {it["key"]: it["value"] for it in second["data"]["params"] + second["data"]["tags"]}
    assert (found["optimizer.lr"], found["optimizer.kind"]) == ("0.003", "adamw")
    assert json.loads(found["data.synthetic.shape"]) == [3, 10, 10]
    assert found["lockstep.weights_sha256"] == other.summary["weights_sha256"]
    assert second["info"]["status"] == "FINISHED"
    assert server.file(second["info"]["run_id"], "model.safetensors") == other.weights.read_bytes()


def clearml_session():
    """The one archive that there is to import: its task, its scalars, and itself."""
    (path,) = Path("clearml-cache/offline").glob("*.zip")
    archive, scalars = zipfile.ZipFile(path), {}
    for line in archive.read("metrics.jsonl").splitlines():
        for it in json.loads(line):
            if it["type"] == "training_stats_scalar":
                point = it["iter"], it["value"]
                scalars.setdefault(f"{it['variant']}/{it['metric']}", []).append(point)
    return json.loads(archive.read("task.json")), scalars, archive


def test_clearml_gets_a_local_run_as_it_trains_and_once_more_after_a_resume(monkeypatch):
    monkeypatch.setenv("CLEARML_OFFLINE_MODE", "1")
    # As if the caller had a task of its own.
    monkeypatch.setenv("CLEARML_PROC_MASTER_ID", "1:theirs")
    job = write_job("job.yaml", project="vision", name="first", tags=["new"])
    lockstep.train(job, out="run", track="clearml", progress=False)
    first = curves("1", "--local")
    assert clearml_session()[1]["train/loss"] == recorded(first, "loss")

    run("train", job, "--resume=run", "--set=epochs=4")
    sent = lockstep.Run("run").track("clearml")
    task, scalars, archive = clearml_session()
    rows = first + curves("2", "--local")
    assert [int(it["step"]) for it in rows] == list(range(1, 21))
    for tag, column in COLUMNS.items():
        assert scalars[tag] == recorded(rows, column)
    assert (task["id"], task["project_name"], task["name"]) == (sent, "vision", "first")
    settings = {key: it["value"] for key, it in task["hyperparams"]["job"].items()}
    assert (settings["optimizer.lr"], settings["epochs"]) == ("0.003", "4")
    assert task["hyperparams"]["lockstep"]["state"]["value"] == "SUCCEEDED"
    (weights,) = (it for it in archive.namelist() if it.endswith("/model.safetensors"))
    assert archive.read(weights) == Path("run/model.safetensors").read_bytes()
    assert "new" in task["tags"] and "script" not in task


def test_a_tracker_needs_its_server_named_and_cannot_fail_a_run(monkeypatch, capsys):
    for name in ("API", "WEB", "FILES"):
        monkeypatch.delenv(f"CLEARML_{name}_HOST")
    done = lockstep.train(AWKWARD_JOB, out="run", track="clearml", progress=False)
    assert done.summary["state"] == "SUCCEEDED"
    assert "not all in clearml: ClearML has no server" in capsys.readouterr().err

    assert "is not a run's folder" in track("mlflow", "nothing", code=2).stderr
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    for tracker, words in (("mlflow", "MLFLOW_TRACKING_URI"), ("wandb", '"mlflow" or "clearml"')):
        with pytest.raises(lockstep.Error, match=words):
            lockstep.train(AWKWARD_JOB, out="other", track=tracker)
    assert not Path("other").exists()
