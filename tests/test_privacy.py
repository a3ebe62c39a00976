"""A job's weights, data and logs are its owner's, with or without credentials."""

import fcntl
import json
import os
import sqlite3
import subprocess
import urllib.error
from pathlib import Path

import pytest

import lockstep
from bench.machines import HUB_ADDRESS
from lockstep import _api
from tests.harness import (
    LOCKSTEP,
    Service,
    fetch,
    refusal,
    run,
    run_json,
    write_credentials,
    write_job,
)
from tests.images import image_job, write_classes

STRANGER = ("env", "XDG_STATE_HOME=/nonexistent")
AS_NODE = ("--credentials", "secrets/cluster.json")


def readable_by_others(folder):
    return [it for it in (Path(folder), *Path(folder).rglob("*")) if it.stat().st_mode & 0o077]


def status_of(place, token=None):
    try:
        fetch(place, headers={"Authorization": f"Bearer {token}"} if token else {})
    except urllib.error.HTTPError as error:
        error.close()
        return error.code
    return 200


def test_a_default_coordinator_serves_only_its_owner(cluster, monkeypatch):
    worker = cluster.add("worker")
    run("submit", write_job("job.yaml"))
    with lockstep.Client() as client:
        assert client.wait("1").state == "SUCCEEDED"
    assert "token" in run("fetch", "1", "--out=theirs", code=1, via=STRANGER).stderr
    site, token = cluster.coordinator.http, cluster.coordinator.token
    assert [status_of(f"{site}/api/runs/1/files/job.yaml", it) for it in (None, token)] == [
        401,
        200,
    ]
    for place in (f"{site}/metrics", f"{site}/discovery", f"{worker.http}/metrics"):
        assert status_of(place) == 200
    assert not readable_by_others("home-state/lockstep/tokens")
    monkeypatch.setenv("XDG_STATE_HOME", "/nonexistent")
    with lockstep.Client() as client, pytest.raises(lockstep.Error, match="token"):
        client.status("1")


def test_a_token_is_not_sent_to_whoever_has_the_port_later(cluster, monkeypatch):
    token, address = cluster.coordinator.token, cluster.coordinator.address
    cluster.coordinator.stop()
    # This one would take the token, and so shows whether it is sent.
    cluster.via = ("env", f"LOCKSTEP_TOKEN={token}")
    cluster.start_coordinator(address)
    assert "token" in refusal("jobs", code=1)
    with lockstep.Client() as client, pytest.raises(lockstep.Error, match="token"):
        next(client.jobs())
    (file,) = Path("home-state/lockstep/tokens").iterdir()
    with file.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert run_json("jobs") == []


def test_the_page_of_local_runs_serves_only_its_owner(start):
    run("train", write_job("job.yaml"))
    process = start(LOCKSTEP, "ui", "--http=:0", stdout=subprocess.PIPE)
    site, token = process.stdout.readline().strip().partition("http://")[2].split("/?token=")
    assert [status_of(f"{site}/api/runs/1/files/job.yaml", it) for it in (None, token)] == [
        401,
        200,
    ]
    assert not Path("home-state/lockstep/local-runs").stat().st_mode & 0o077


def test_insecure_still_needs_a_token(network, start_cluster):
    cluster = start_cluster("--insecure", listen=f"{HUB_ADDRESS}:0", via=network.hub)
    assert run_json("jobs", via=network.hub) == []
    _, elsewhere = network.add_machine()
    assert "token" in run("jobs", code=1, via=elsewhere).stderr
    assert "LOCKSTEP_TOKEN" in run("worker", code=2, via=elsewhere, timeout=30).stderr
    assert (
        run_json("jobs", via=[*elsewhere, "env", f"LOCKSTEP_TOKEN={cluster.coordinator.token}"])
        == []
    )


def test_state_uploads_and_backups_are_for_their_owner_alone(start_cluster):
    # As an earlier release left it.
    Path("state/artifacts").mkdir(parents=True)
    Path("state/jobs.db").touch()
    start_cluster().add("worker")
    write_classes("data")
    run("submit", image_job("data"), "--upload-data")
    run("watch", "1")
    run("backup", "backup")
    assert readable_by_others("state") == readable_by_others("backup") == []
    assert not Path("cache/uploads").stat().st_mode & 0o077


def test_weights_data_and_logs_go_only_to_a_jobs_readers(start_cluster):
    write_credentials("--viewer=vera", "--viewer=walt", "--user=alice", "--user=bob")
    start_cluster(*AS_NODE).add("worker", *AS_NODE)

    def by(name, *arguments, **options):
        return run(*arguments, f"--credentials=secrets/{name}.json", **options)

    write_classes("data")
    by("alice", "submit", image_job("data", share_with=["vera"]), "--upload-data")
    weights = json.loads(by("alice", "watch", "1", "--json").stdout)["weights_sha256"]
    for name in ("alice", "vera", "admin"):
        by(name, "fetch", "1", f"--out={name}")
        assert "found 21 samples" in by(name, "logs", "1").stdout
    for name in ("bob", "walt"):
        assert "share_with" in by(name, "fetch", "1", f"--out={name}", code=1).stderr
        assert "share_with" in by(name, "logs", "1", code=1).stderr
        assert "found" not in by(name, "watch", "1").stderr
        by(name, "curves", "1")
    assert "role of prometheus is metrics" in by("prometheus", "jobs", code=1).stderr

    # A hash is no key: neither for a download, nor for a job of one's own that would bring one.
    link = _api.Connection(os.environ["LOCKSTEP_COORDINATOR"], "secrets/bob.json", None)
    with link.channel:
        spec = link.call("JobService.GetJob", id="1").job.spec
        for artifact in Path("state/artifacts").iterdir():
            assert not link.call("ArtifactService.FindArtifact", sha256=artifact.name).found
            for field in ("resume_sha256", "data_sha256"):
                with pytest.raises(lockstep.Error, match="upload the file first"):
                    link.call("JobService.SubmitJob", spec=spec, **{field: artifact.name})
    assert "uploading" in by("bob", "submit", "job.yaml", "--upload-data").stderr
    assert json.loads(by("bob", "watch", "2", "--json").stdout)["weights_sha256"] == weights


def test_only_owners_change_tags_and_sweeps_and_only_readers_repeat_a_job(start_cluster):
    write_credentials("--user=alice", "--user=bob", "--user=carol")
    start_cluster(*AS_NODE).add("worker", *AS_NODE)
    write_classes("data")
    job = image_job("data", {"holdout": 0.25}, share_with=["carol"])
    Path("search.yaml").write_text(f"job: {job}\nparameters: {{seed: [1]}}")
    run("sweep", "search.yaml", "--upload-data", "--credentials=secrets/alice.json")

    def call(account, name, **fields):
        link = _api.Connection(os.environ["LOCKSTEP_COORDINATOR"], f"secrets/{account}.json", None)
        with link.channel:
            return link.call(f"JobService.{name}", **fields)

    spec = call("bob", "ReadJobFile", contents=Path(write_job("own.yaml")).read_bytes()).spec
    for account, name, fields in [
        ("carol", "AnnotateJob", {"id": "1", "add_tags": ["mine"]}),
        ("bob", "ResubmitJob", {"id": "1"}),
        ("bob", "CancelSweep", {"id": "1"}),
        ("bob", "FailTrial", {"id": "1", "trial": 1}),
        ("bob", "SubmitJob", {"spec": spec, "sweep": "1", "trial": 1}),
        ("carol", "ResubmitJob", {"id": "1", "settings": ["priority=5"]}),
    ]:
        with pytest.raises(lockstep.Error) as caught:
            call(account, name, **fields)
        assert caught.value.code == "PERMISSION_DENIED", name
    assert call("alice", "AnnotateJob", id="1", add_tags=["mine"]).job.tags == ["mine"]
    shown = _api.message("JobDetails", predictions={"samples": [{"text": "private"}]})
    with sqlite3.connect("state/jobs.db") as database:
        database.execute("REPLACE INTO details VALUES (1, 2, ?)", [shown.SerializeToString()])
    database.close()
    assert call("carol", "GetJobDetails", id="1").details.predictions.samples
    details = call("bob", "GetJobDetails", id="1").details
    assert details.HasField("confusion") and not details.HasField("predictions")

    # The worker has no --data-root, so the upload must come along.
    with pytest.raises(lockstep.Error, match=r"data\.path: changing it needs files"):
        call("carol", "ResubmitJob", id="1", settings=["data.path=/other"])
    again = call("carol", "ResubmitJob", id="1").job
    assert (again.owner, again.HasField("trial")) == ("carol", False)
    assert run_json("watch", again.id)["weights_sha256"] == run_json("status", 1)["weights_sha256"]


def test_the_authority_for_browsers_vouches_for_no_other_site():
    def vouches_for(name):
        script = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key.pem "
            f"-subj /CN=leaf -addext subjectAltName={name} -CA secrets/authority.pem "
            "-CAkey secrets/authority.key -out leaf.pem"
        )
        subprocess.run(script.split(), check=True, capture_output=True, timeout=60)
        verify = ["openssl", "verify", "-CAfile", "secrets/authority.pem", "leaf.pem"]
        return subprocess.run(verify, capture_output=True, timeout=60).returncode == 0

    names = ["DNS:head.example.org", "IP:10.1.2.3", "DNS:bank.example.org", "IP:10.1.2.4"]
    write_credentials("--host=head.example.org", "--host=10.1.2.3")
    assert list(map(vouches_for, names)) == [True, True, False, False]
    earlier = Path("secrets/admin.json").read_bytes()
    write_credentials("--host=10.1.2.4")
    assert list(map(vouches_for, names)) == [True, True, False, True]
    # Accounts need no new file.
    coordinator = Service("coordinator", *AS_NODE, "--listen=:0", "--http=:0", "--state=state")
    try:
        assert run_json("jobs", f"--coordinator={coordinator.address}") == []
        assert Path("secrets/admin.json").read_bytes() == earlier
    finally:
        coordinator.stop()
