"""A cluster with credentials: who may call what, and what stays secret."""

import http.client
import json
import os
import re
import ssl
import subprocess
from pathlib import Path

import grpc
import pytest
from PIL import Image

from lockstep import _api
from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    PAIR,
    ROOT,
    descendants,
    gets_further,
    in_ci,
    random_split,
    refusal,
    result,
    run,
    run_json,
    wait_until,
    write_credentials,
    write_idx,
    write_job,
)

AS_NODE = ("--credentials", "secrets/cluster.json")
EVERYONE = {"vera", "alice", "bob", "admin", "cluster"}
USERS = {"alice", "bob", "admin"}
# Job 1 is alice's.
OWNERS = {"alice", "admin"}
WHO_MAY = {
    "JobService": dict.fromkeys(["SubmitJob", "ReadJobFile"], USERS)
    | dict.fromkeys(["GetJob", "ListJobs", "WatchJob", "GetJobDetails"], EVERYONE)
    | dict.fromkeys(["GetCurves", "ListNodes"], EVERYONE)
    | {"ListEvents": OWNERS | {"cluster"}}
    | dict.fromkeys(["CancelJob", "PauseJob", "ResumeJob", "ProfileJob"], OWNERS)
    | dict.fromkeys(["SetJobPriority", "DeleteJob", "AnnotateJob", "ResubmitJob"], OWNERS)
    # There is no sweep, so these show the roles alone.
    | dict.fromkeys(["ReadSweepFile", "CreateSweep", "FailTrial", "CancelSweep"], USERS)
    | dict.fromkeys(["GetSweep", "ListSweeps"], EVERYONE),
    "AdminService": {"MarkNodes": {"admin"}, "BackUp": {"admin"}},
    "ArtifactService": {
        "UploadArtifact": USERS | {"cluster"},
        "DownloadArtifact": EVERYONE,
        "FindArtifact": USERS,
    },
    "TransferService": {"SignDownload": EVERYONE, "RouteUpload": USERS | {"cluster"}}
    | {name: {"cluster"} for name in ["BeginUpload", "SignPart", "FinishUpload"]},
    "FeedService": {"DrawSamples": {"cluster"}, "ServeSamples": OWNERS},
    "NodeService": {name: {"cluster"} for name in ["Heartbeat", "Attend", "ReportTask", "Leave"]},
    "WorkerService": {"Meet": {"cluster"}, "Probe": USERS},
    "ParameterService": {"Exchange": {"cluster"}},
}


def token_of(name):
    return json.loads(Path(f"secrets/{name}.json").read_text())["token"]


def by(name):
    return "--credentials", f"secrets/{name}.json"


def strangers():
    """What each sends as its authorization."""
    good = token_of("admin")
    return [None, "Bearer ", "Bearer wrong", f"Bearer {good[:-1]}", f"Bearer {good}0", good]


@pytest.fixture
def cluster(start_cluster):
    write_credentials("--viewer", "vera", "--user", "alice", "--user", "bob")
    return start_cluster(*AS_NODE)


def is_text(message, name):
    field = message.fields_by_name.get(name)
    return field and field.type == field.TYPE_STRING


def code_of(channel, method, authorization):
    fields = {name: "1" for name in ("id", "job") if is_text(method.input_type, name)}
    request = _api.message(method.input_type.name, **fields)
    call = _api.method(channel, method.full_name.removeprefix("lockstep.v1."))
    try:
        answer = call(
            iter([request]) if method.client_streaming else request,
            timeout=0.5 if method.name == "Attend" and authorization == "cluster" else 30,
            metadata=[("authorization", header(authorization))] if authorization else [],
        )
        if method.server_streaming:
            next(answer, None)
            answer.cancel()
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def header(who):
    return f"Bearer {token_of(who)}" if who in EVERYONE | {"prometheus"} else who


def test_every_rpc_refuses_a_missing_wrong_or_weak_token(cluster):
    run("submit", write_job("job.yaml"), *PAIR, *by("alice"))
    places = {
        "WorkerService": cluster.add("worker", *AS_NODE).address,
        "ParameterService": cluster.add("server", *AS_NODE).address,
    }
    sources = "".join(file.read_text() for file in (ROOT / "proto/lockstep/v1").iterdir())
    names = re.findall(r"^service (\w+)", sources, re.MULTILINE)
    services = [_api._api()[0].FindServiceByName(f"lockstep.v1.{name}") for name in names]
    assert {s.name: set(s.methods_by_name) for s in services} == {
        name: set(methods) for name, methods in WHO_MAY.items()
    }
    # JobService deletes the job.
    for service in sorted(services, key=lambda it: it.name == "JobService"):
        place = places.get(service.name, cluster.coordinator.address)
        with _api.Connection(place, None, None).channel as channel:
            for method in service.methods:
                for stranger in strangers():
                    assert code_of(channel, method, stranger) == "UNAUTHENTICATED", method.name
                assert code_of(channel, method, "prometheus") == "PERMISSION_DENIED"
                allowed = WHO_MAY[service.name][method.name]
                for name in sorted(EVERYONE, key=lambda name: name in allowed):
                    code = code_of(channel, method, name)
                    assert code not in ("UNAUTHENTICATED", "UNAVAILABLE"), (method.name, name)
                    assert (code != "PERMISSION_DENIED") == (name in allowed), (method.name, name)


def answer(place, path, who=None, method="GET", **headers):
    trust = ssl.create_default_context(cafile="secrets/authority.pem")
    connection = http.client.HTTPSConnection(place, timeout=30, context=trust)
    if who:
        headers["Authorization"] = header(who)
    try:
        connection.request(
            method, path, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        response.read()
        return response
    finally:
        connection.close()


def test_every_route_refuses_a_missing_wrong_or_weak_token(cluster):
    nodes = [cluster.add("worker", *AS_NODE), cluster.add("server", *AS_NODE)]
    run("submit", write_job("job.yaml"), *by("alice"))
    run("watch", "1")
    site = cluster.coordinator.http
    parts = ["", "/details", "/curves", "/events", "/files/job.yaml", "/files/model.safetensors"]
    routes = [(site, path) for path in ["/metrics", "/discovery", "/api/runs"]]
    routes += [(site, f"/api/runs/1{part}") for part in parts]
    routes += [(node.http, "/metrics") for node in nodes]
    for place, path in routes:
        assert {answer(place, path, who).status for who in strangers()} == {401}, path
        assert answer(place, path, "alice").status == 200, path
        assert answer(place, path, "vera").status == (403 if "model" in path else 200), path
        assert answer(place, path, "prometheus").status == (403 if "api" in path else 200), path
        assert answer(place, "/healthz").status == 200

    run("submit", "job.yaml", *PAIR, *by("alice"))
    for action in ("profile", "pause", "resume", "cancel"):
        post = {"path": f"/api/runs/2/{action}", "method": "POST", "X_Lockstep": "1"}
        assert {answer(site, who=who, **post).status for who in strangers()} == {401}
        assert {answer(site, who=who, **post).status for who in EVERYONE - OWNERS} == {403}
        assert run_json("status", "2")["state"] != "CANCELLED"
        assert answer(site, who="alice", **post).status not in (401, 403)
    assert run_json("status", "2")["state"] == "CANCELLED"


def test_another_site_cannot_drive_the_coordinator(cluster):
    run("submit", write_job("job.yaml"))
    site, other = cluster.coordinator.http, {"Origin": "https://other.example"}
    asked = answer(site, "/api/runs/1/cancel", None, "OPTIONS", **other)
    assert asked.status >= 400
    assert not [name for name in asked.headers if name.lower().startswith("access-control")]
    assert answer(site, "/api/runs/1/cancel", "admin", "POST", **other).status == 403
    assert run_json("status", "1")["state"] == "QUEUED"


def test_nothing_is_served_without_tls_or_to_another_clusters_client(cluster, monkeypatch):
    for service in (cluster.coordinator, cluster.add("worker", *AS_NODE)):
        plain = http.client.HTTPConnection(service.http, timeout=30)
        with pytest.raises((OSError, http.client.HTTPException)):
            plain.request("GET", "/healthz")
            plain.getresponse()
        plain.close()
    run("credentials", "others")
    assert "same cluster" in refusal("jobs", "--credentials", "others/admin.json", code=1)
    monkeypatch.delenv("LOCKSTEP_CREDENTIALS")
    monkeypatch.setenv("LOCKSTEP_TOKEN", token_of("admin"))
    assert "LOCKSTEP_CREDENTIALS" in refusal("jobs", code=1)


def test_grpcurl_needs_only_the_authority_and_a_token(cluster):
    def grpcurl(method, request):
        command = ["grpcurl", "-cacert", "secrets/authority.pem", "-expand-headers"]
        command += ["-H", "authorization: Bearer ${TOKEN}", "-d", json.dumps(request)]
        command += [cluster.coordinator.address, f"lockstep.v1.JobService/{method}"]
        environment = os.environ | {"TOKEN": token_of("bob")}
        return json.loads(subprocess.check_output(command, env=environment, timeout=60))

    spec = {"model": {"arch": "resnet18"}, "data": {"dataset": "generated_digits"}}
    ids = [grpcurl("SubmitJob", {"spec": spec, "request_id": k})["job"]["id"] for k in "aba"]
    assert ids == ["1", "2", "1"]
    page = grpcurl("ListJobs", {"page_size": 1})
    assert (page["jobs"][0]["id"], page["jobs"][0]["owner"]) == ("2", "bob")
    assert grpcurl("ListJobs", {"page_token": page["next_page_token"]})["jobs"][0]["id"] == "1"
    again = run_json("submit", write_job("job.yaml"), "--request-id", "a", *by("alice"))
    assert again["job"] == "3"


def test_accounts_come_and_go_while_the_cluster_runs(cluster):
    def accepted(file):
        command = [LOCKSTEP, "jobs", "--credentials", file]
        return subprocess.run(command, capture_output=True, timeout=60).returncode == 0

    Path("secrets/bob.json").rename("kept.json")
    assert accepted("kept.json")
    run("credentials", "secrets", "--revoke", "bob", "--user", "carol")
    wait_until(lambda: accepted("secrets/carol.json"))
    assert "revoked" in run("jobs", "--credentials", "kept.json", code=1).stderr
    job = write_job("job.yaml", priority=1)
    assert "admin" in run("submit", job, *by("carol"), code=1).stderr
    assert run_json("submit", job)["priority"] == 1


def test_changes_to_credentials_add_up(start, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_CREDENTIALS", "gone.json")
    command = ["credentials", "lockstep_secrets"]
    run(*command, "--host", "first.example")
    adding = [start(LOCKSTEP, *command, "--user", f"user{number}") for number in range(6)]
    assert {process.wait(timeout=60) for process in adding} == {0}
    run(*command, "--host", "second.example")
    assert len(run_json(*command, "--renew")) == 3 + 6
    pem = json.loads(Path("lockstep_secrets/cluster.json").read_text())["certificate"]
    assert all(
        name in ssl.PEM_cert_to_DER_cert(pem) for name in (b"first.example", b"second.example")
    )
    assert "cannot reach" in refusal("jobs", "--credentials", "lockstep_secrets/user0.json", code=1)


def test_a_mistake_changes_no_credentials():
    write_credentials("--user", "alice")
    before = {file: file.read_bytes() for file in Path("secrets").iterdir()}
    assert {file.stat().st_mode & 0o077 for file in [Path("secrets"), *before]} == {0}
    for flags in (
        ["--user", "../x"],
        ["--user", "alice"],
        ["--admin", "cluster"],
        ["--revoke", "alice", "--revoke", "nobody"],
        ["--host", "a,DNS:b"],
    ):
        assert flags[-2] in refusal("credentials", "secrets", "--user", "fine", *flags)
    assert before == {file: file.read_bytes() for file in Path("secrets").iterdir()}
    assert "cluster.json" in refusal("coordinator", "--listen", ":0", "--http", ":0", *by("alice"))
    Path("secrets/alice.json").chmod(0o644)
    assert "chmod 600" in refusal("jobs", *by("alice"))
    for wrong in (
        "secrets/alice.token",
        token_of("alice"),
        before[Path("secrets/alice.json")][:-9],
    ):
        assert token_of("alice") not in refusal("jobs", "--credentials", os.fsdecode(wrong))


@pytest.mark.parametrize(
    "sync",
    in_ci([{}, {"kind": "parameter_server"}], {"kind": "parameter_server"}),
    ids=["allreduce", "servers"],
)
def test_a_secured_cluster_trains_and_shows_no_token(capfd, start_cluster, sync):
    write_credentials("--user", "alice")
    cluster = start_cluster(*AS_NODE)
    for role in ("worker", "worker", "server"):
        cluster.add(role, *AS_NODE)
    job = write_job("job.yaml", workers={"min": 2, "max": 2}, sync=sync)
    run("submit", job, *by("alice"))
    run("submit", job, *FOR_EVER)
    assert result(run_json("watch", "1")) == result(run_json("train", job, "--workers", 1))
    gets_further("2")
    seen = [run("logs", "1").stdout, run("fetch", "1", "--out", "run").stdout]
    for service in cluster.services:
        for pid in (service.process.pid, *descendants(service.process.pid)):
            seen.append(Path(f"/proc/{pid}/cmdline").read_text())
    run("cancel", "2")
    run("doctor", "--cluster")
    cluster.close()
    stored = [*Path("state").glob("jobs.db*"), *Path("run").glob("*.*")]
    seen += [file.read_text(errors="ignore") for file in stored]
    log = capfd.readouterr().err
    assert "listening on" in log
    assert not re.search(r"lockstep_[0-9a-f]{32}|PRIVATE KEY", "".join([log, *seen]))


def test_no_path_of_a_job_leaves_the_data_roots(start_cluster):
    cluster = start_cluster()
    write_idx("secret", random_split(20))
    write_idx("root-beside", random_split(20))
    for folder in ("root/own/a", "root/own/b", "images/a", "images/b"):
        Path(folder).mkdir(parents=True)
        Image.new("RGB", (10, 10)).save(f"{folder}/1.png")
    for name, folder in {"up": "../images", "absolute": Path("images").absolute()}.items():
        Path(f"root/{name}.csv").write_text(f"path,label\n{folder}/a/1.png,a\nown/b/1.png,b\n")
    Path("root/link").symlink_to("../secret")
    cluster.add("worker", "--data-root", "root")
    outside = [{"path": path} for path in ("root/../secret", "root/link", "root-beside")]
    outside += [{"path": f"root/{name}.csv"} for name in ("up", "absolute")]
    for data in [*outside, {"path": "root/own", "eval_path": "images"}]:
        job = run_json("submit", write_job("job.yaml", data=data))["job"]
        assert "--data-root" in run_json("watch", job, code=2)["error"], data


def test_the_program_ends_without_the_exit_handlers_that_race_with_tls_threads(monkeypatch):
    monkeypatch.setenv("LD_DEBUG", "files")
    done = run("--version")
    assert done.stdout and "calling init" in done.stderr and "calling fini" not in done.stderr
