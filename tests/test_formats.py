"""What each release stored must open for ever. Add to tests/formats, and change nothing there."""

import json
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest
import yaml

from tests.harness import ROOT, curves, gets_further, refusal, result, run, run_json

FORMATS = ROOT / "tests/formats"


def restore(dump, folder):
    with sqlite3.connect(f"{folder}/jobs.db") as database:
        database.executescript(dump.read_text())
    database.close()


def test_the_database_and_the_run_folder_of_the_first_release_open(start_cluster):
    old = FORMATS / "0.1.0"
    before = json.loads((old / "run/summary.json").read_text())
    Path("state/artifacts").mkdir(parents=True)
    shutil.copy(old / "run/model.safetensors", f"state/artifacts/{before['weights_sha256']}")
    restore(old / "jobs.sql", "state")
    cluster = start_cluster()
    assert [job["state"] for job in run_json("jobs")] == ["QUEUED", "QUEUED", "SUCCEEDED"]
    shutil.copytree(old / "run", "run")
    fetched = run_json("fetch", "1", "--out", "run")
    assert (result(fetched), fetched["reproducible"]) == (result(before), True)
    assert fetched.keys() >= before.keys()
    assert yaml.safe_load(Path("run/job.yaml").read_text())["checkpoint"]["keep"] == 3
    assert "started on 1 worker" in run("watch", "1").stderr

    worker = cluster.add("worker")
    gets_further("2")
    run("cancel", "2")
    assert run_json("watch", "3")["state"] == "SUCCEEDED"
    assert worker.stop(signal.SIGTERM) == 0
    shutil.copytree(old / "run", "untouched")
    run("train", old / "job.yaml", "--out", "untouched")


def test_the_second_database_format_opens(start_cluster):
    old = FORMATS / "0.2.0"
    shutil.copytree(old / "artifacts", "state/artifacts")
    restore(old / "jobs.sql", "state")
    cluster = start_cluster()
    assert [job["state"] for job in run_json("jobs")] == ["QUEUED", "SUCCEEDED"]
    assert len([row for row in curves("1") if row["loss"]]) == 4
    cluster.add("worker")
    assert run_json("watch", "2")["state"] == "SUCCEEDED"
    # The two may well have the same weights, which must outlast the first to go.
    run("delete", "2")
    assert run_json("fetch", "1", "--out", "run")["checkpoints"] == [2, 3, 4]


@pytest.mark.parametrize("release", [f"0.{minor}.0" for minor in range(2, 11)])
def test_a_checkpoint_of_each_format_opens(release):
    old = FORMATS / release
    summary = run_json("train", old / "job.yaml", "--resume", old / "step-2.safetensors")
    assert (summary["resumed_from_step"], summary["steps"]) == (2, 4)


def test_the_third_database_format_opens_with_its_uploaded_data(start_cluster):
    shutil.copytree(FORMATS / "0.4.0/state", "state")
    restore(Path("state/jobs.sql"), "state")
    cluster = start_cluster()
    listed = [(job["state"], job["priority"]) for job in run_json("jobs")]
    assert listed == [("QUEUED", 3), ("SUCCEEDED", 0)]
    assert len([row for row in curves("1") if row["loss"]]) == 4
    before = json.loads((FORMATS / "0.4.0/run/summary.json").read_text())
    fetched = run_json("fetch", "1", "--out", "run")
    assert result(fetched) == result(before)
    # Accuracies had fields of their own.
    assert all(fetched[key] == before[key] for key in ("train_top5", "best_checkpoint"))
    last = curves("1")[-1]
    assert float(last["top1"]) == pytest.approx(before["train_top1"])
    assert float(last["eval_top5"]) == pytest.approx(before["eval"]["top5"])
    cluster.add("worker")
    assert run_json("watch", "2")["eval"]["samples"] == 6


def test_the_fourth_database_format_opens_with_its_starting_weights(start_cluster):
    shutil.copytree(FORMATS / "0.5.0/state", "state")
    restore(Path("state/jobs.sql"), "state")
    start_cluster().add("worker")
    assert run_json("watch", "1")["state"] == "SUCCEEDED"


def test_a_captured_module_opens_with_its_records_and_named_metrics():
    shutil.copytree(FORMATS / "0.6.0/fit", "run")
    job = Path("run/job.yaml")
    job.write_text(job.read_text().replace("/srv", str(Path.cwd())))
    before = json.loads(Path("run/summary.json").read_text())
    assert run_json("evaluate", "run")["eval"] == pytest.approx(before["eval"])
    longer = run_json("train", job, "--resume=run", "--set=epochs=3")
    assert (longer["resumed_from_step"], longer["steps"]) == (4, 6)


def test_the_fifth_database_format_opens():
    folder = Path("home-state/lockstep/local-runs")
    folder.mkdir(parents=True)
    restore(FORMATS / "0.6.0/jobs.sql", folder)
    before = json.loads((FORMATS / "0.6.0/fit/summary.json").read_text())
    assert run_json("status", "1", "--local")["eval"] == before["eval"]
    assert float(curves("1", "--local")[-1]["mae"]) == pytest.approx(before["train_mae"])


def test_a_queued_job_opens_with_its_uploaded_tokens_and_its_base(start_cluster):
    shutil.copytree(FORMATS / "0.8.0/state", "state")
    restore(Path("state/jobs.sql"), "state")
    start_cluster().add("worker")
    assert result(run_json("watch", "1")) == result(run_json("train", FORMATS / "0.8.0/job.yaml"))


def test_a_queued_job_opens_with_its_uploaded_table(start_cluster):
    shutil.copytree(FORMATS / "0.9.0/state", "state")
    restore(Path("state/jobs.sql"), "state")
    start_cluster().add("worker")
    assert result(run_json("watch", "1")) == result(run_json("train", FORMATS / "0.9.0/job.yaml"))


def test_a_checkpoint_in_parts_and_uploaded_parquet_images_open(start_cluster):
    old = FORMATS / "0.10.0"
    shutil.copytree(old / "state", "state")
    restore(Path("state/jobs.sql"), "state")
    start_cluster().add("worker")
    before = run_json("fetch", "1", "--out=run")
    resumed = run_json(
        "train", "run/job.yaml", "--resume=run/checkpoints/step-00000002.safetensors"
    )
    assert (result(resumed), resumed["resumed_from_step"]) == (result(before), 2)
    assert result(run_json("watch", "2")) == result(run_json("train", old / "pictures.yaml"))


def test_a_coordinators_artifacts_in_s3_open(bucket, start_cluster):
    old = FORMATS / "0.11.0"
    shutil.copytree(old / "state", "state")
    restore(Path("state/jobs.sql"), "state")
    start_cluster("--artifacts", bucket.put(old / "store/kept"))
    assert result(run_json("fetch", "1", "--out=run")) == result(
        run_json("train", old / "job.yaml")
    )


def test_a_run_in_s3_opens_with_its_lease_and_the_record_of_its_copy(bucket):
    old = FORMATS / "0.11.0"
    url = bucket.put(old / "store/run")
    before = json.loads((old / "store/run/summary.json").read_text())
    assert run_json("evaluate", url)["eval"] == pytest.approx(before["eval"])
    resumed = run_json("train", old / "job.yaml", "--resume", url, "--set=epochs=3")
    assert (resumed["resumed_from_step"], resumed["steps"]) == (2, 3)

    (record,) = Path("cache/s3").glob("run-*/synced.json")
    shutil.copy(old / "synced.json", record)
    assert result(run_json("train", old / "job.yaml", "--resume", url)) == result(
        run_json("train", old / "job.yaml")
    )
    assert (
        json.loads(record.read_text())["id"] == json.loads((old / "synced.json").read_text())["id"]
    )


def test_a_run_on_a_table_opens_with_its_columns():
    old = FORMATS / "0.9.0"
    answers = run_json("predict", old / "run", old / "rows.csv")
    before = json.loads((old / "predictions.json").read_text())
    assert [it["value"] for it in answers] == pytest.approx([it["value"] for it in before])


def test_the_record_of_local_runs_opens():
    folder = Path("home-state/lockstep/local-runs")
    folder.mkdir(parents=True)
    restore(FORMATS / "0.4.0/local-runs/jobs.sql", folder)
    assert len([row for row in curves("1", "--local") if row["loss"]]) == 4
    run("train", "--from", "1")
    assert [job["name"] for job in run_json("jobs", "--local")] == ["small", "small"]


def test_a_run_folder_with_inputs_and_a_profile_opens():
    run_folder = shutil.copytree(FORMATS / "0.4.0/run", "run")
    before = json.loads(Path("run/summary.json").read_text())
    assert run_json("evaluate", run_folder)["eval"] == pytest.approx(before["eval"])
    assert "of layer loss" in run("profile", run_folder).stdout
    longer = run_json("train", "run/job.yaml", "--resume", run_folder, "--set", "epochs=6")
    assert (longer["resumed_from_step"], longer["steps"]) == (4, 6)


def test_a_sweep_file_opens():
    run("sweep", FORMATS / "0.4.0/sweep.yaml", "--local")
    assert [job["name"] for job in run_json("jobs", "--local")] == ["search-2", "search-1"]


@pytest.mark.parametrize("release", ["0.4.0", "0.5.0"])
def test_credentials_open(start_cluster, monkeypatch, release):
    # The samples hold no keys, and no certificates, which would expire.
    run("credentials", "fresh")
    fresh = json.loads(Path("fresh/cluster.json").read_text())
    for sample in (FORMATS / release / "credentials").iterdir():
        fields = json.loads(sample.read_text())
        fields |= {name: fresh[name] for name, value in fields.items() if value == "PEM"}
        Path(sample.name).touch(0o600)
        Path(sample.name).write_text(json.dumps(fields))
    start_cluster("--credentials", "cluster.json")
    monkeypatch.setenv("LOCKSTEP_CREDENTIALS", "alice.json")
    run("submit", FORMATS / "0.1.0/job.yaml")
    assert [job["owner"] for job in run_json("jobs")] == ["alice"]
    accounts = run_json("credentials", ".")
    assert [it["role"] for it in accounts if it["account"] == "prometheus"] == ["metrics"]


def test_a_run_on_images_resumes_with_its_defaults_unless_they_now_read_differently():
    shutil.unpack_archive(FORMATS / "0.4.0/pictures.tar.gz", filter="data")
    Path("run/job.yaml").write_text(
        Path("run/job.yaml").read_text().replace("/srv", str(Path.cwd()))
    )
    before = json.loads(Path("run/summary.json").read_text())
    assert run_json("train", "job.yaml", "--out=run")["weights_sha256"] == before["weights_sha256"]
    for epochs in (3, 4):
        longer = run_json("train", "job.yaml", "--resume=run", f"--set=epochs={epochs}")
        assert longer["resumed_from_step"] == 2 * (epochs - 1)
        assert yaml.safe_load(Path("run/job.yaml").read_text())["shard_size"] == 32
        assert not list(Path("run/checkpoints").glob("set-aside*"))

    # It took `test` for a class.
    line = refusal("train", "beside.yaml", "--resume=beside-run")
    assert "classes blue, green, red, but" in line
    assert "classes blue, green, red, test" in line
    (checkpoint,) = sorted(Path("beside-run/checkpoints").iterdir())[-1:]
    run("train", "beside.yaml", f"--set=model.weights={checkpoint}")
