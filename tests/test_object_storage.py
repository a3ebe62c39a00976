"""s3:// as data, weights, a run's folder and a coordinator's artifacts, with a real server."""

import hashlib
import itertools
import json
import os
import random
import shutil
import signal
import ssl
import subprocess
import time
import urllib.parse
import uuid
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
import yaml

import lockstep
from lockstep import _api
from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    PAIR,
    ROOT,
    assert_undisturbed_so_far,
    closed_port,
    fetch,
    gets_further,
    program,
    random_split,
    refusal,
    result,
    run,
    run_json,
    status_when,
    wait_until,
    write_credentials,
    write_idx,
    write_job,
)
from tests.images import image_job, write_classes, write_shard
from tests.language import chats, save_model, write_text_job
from tests.s3 import ACCESS_KEY, REGION, SECRET_KEY, Proxy, Server
from tests.test_parquet_images import publish
from tests.test_tables import houses, save, table_job

# Its weights go to the store directly, and its checkpoints in two parts.
WIDE = {"layers": ["flatten", {"linear": 5000}, "relu", {"linear": 10}]}
MIDDLING = {"layers": ["flatten", {"linear": 400}, "relu", {"linear": 10}]}
KEYLESS = ("env", "-u", "AWS_ACCESS_KEY_ID", "-u", "AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_S3_TIMEOUT", "2")


def elsewhere():
    """As on a machine with an empty cache."""
    return "env", f"LOCKSTEP_CACHE_DIR={Path('cache-' + uuid.uuid4().hex).absolute()}"


def digest(file):
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def assert_nowhere(texts, *folders):
    for file in (it for folder in folders for it in Path(folder).rglob("*") if it.is_file()):
        assert not any(text.encode() in file.read_bytes() for text in texts), file


def now_and_then(*faults):
    """Every third request, by a fixed seed, and never two in a row."""
    turns, draw = itertools.count(1), random.Random(0)
    return lambda *_: None if next(turns) % 3 else draw.choice(faults)


def test_images_and_weights_in_a_store_train_as_they_do_on_disk(bucket):
    # More than a page of the listing, with names that need encoding.
    written = write_classes("train", 335)
    for (file, _), name in zip(written, ["a b+c", "ä&<ö>", "100%25", "q?=#'"], strict=False):
        file.rename(file.with_stem(name))
    write_classes("val", 2, first=400)
    start = run_json("train", image_job("val", {"holdout": 0}, batch_size=6), "--out=start")
    local = {"path": "train", "eval_path": "val"}
    job = image_job("train", local, epochs=1, batch_size=100, shard_size=50)
    wanted = run_json("train", job, "--set=model.weights=start/model.safetensors")

    urls = {
        "data.path": bucket.put("train", "my sets/train") + "/",
        "data.eval_path": bucket.put("val"),
        "model.weights": bucket.put("start/model.safetensors"),
    }
    flags = [f"--set={key}={url}" for key, url in urls.items()]
    assert result(run_json("train", job, *flags, "--out=run")) == result(wanted) != result(start)
    assert bucket.proxy.count("GET", "continuation-token") > 0
    assert bucket.proxy.count("GET", ".png") == 1011
    kept = yaml.safe_load(Path("run/job.yaml").read_text())
    assert (kept["data"]["path"], kept["model"]["weights"]) == (
        bucket / "my sets/train",
        urls["model.weights"],
    )
    assert_nowhere([os.environ["LOCKSTEP_CACHE_DIR"], ACCESS_KEY, SECRET_KEY], "run")
    assert run_json("evaluate", "run")["eval"] == wanted["eval"]
    assert bucket.proxy.count("GET", ".png") == 1011


def test_parquet_images_and_a_table_runs_encoding_come_from_a_store(bucket):
    publish("repo/data/train-00000-of-00001.parquet", write_classes("photos"))
    wanted = run_json("train", image_job("repo"))
    assert result(run_json("train", image_job(bucket.put("repo")))) == result(wanted)

    run("train", table_job(save(houses()), epochs=1), "--out", bucket / "first")
    model = {"arch": "mlp", "widths": [16], "weights": bucket / "first/model.safetensors"}
    later = save(houses().replace("Åby", "Aachen"), "later.csv")
    assert "has not learnt" in run("train", table_job(later, model=model, epochs=1)).stderr


@pytest.mark.full
def test_manifests_archives_and_tables_in_a_store_train_as_they_do_on_disk(bucket):
    rows = [f"{file.relative_to('set')},{name}\n" for file, name in write_classes("set/all")]
    Path("set/labels.csv").write_text("file,label\n" + "".join(rows))
    shutil.make_archive("set/packed", "zip", "set/all")
    save(houses(), "set/houses.csv")
    bucket.put("set")
    for path, write in [
        ("set/labels.csv", image_job),
        ("set/packed.zip", image_job),
        ("set/houses.csv", table_job),
    ]:
        wanted = run_json("train", write(path))
        assert result(run_json("train", write(bucket / path))) == result(wanted), path


@pytest.mark.full
def test_a_language_model_is_trained_from_a_store_into_it_and_used_from_there(bucket):
    save_model("llama")
    job = write_text_job("llama", chats(11))
    wanted = run_json("train", job, "--out=local")
    text = f"--set=data.path={bucket.put('records.jsonl')}"
    assert result(run_json("train", job, text, "--out", bucket / "run")) == result(wanted)
    shutil.rmtree("base")
    prompt = "--prompt=red", "--max-tokens=4"
    said = run_json("generate", bucket / "run", *prompt, via=elsewhere())
    assert said["text"] == run_json("generate", "local", *prompt)["text"]


def test_the_cache_follows_the_store_and_keeps_to_its_limit(bucket, monkeypatch):
    def cached():
        return sum(it.stat().st_size for it in Path("cache/s3").rglob("*.gz"))

    job = write_job("job.yaml", data={"path": bucket / "set"}, epochs=1)
    hashes = []
    for seed in range(2):
        bucket.put(write_idx(f"set-{seed}", random_split(100, seed=seed)), "set")
        hashes.append(run_json("train", job)["weights_sha256"])
        if seed == 0:
            size = cached()
            monkeypatch.setenv("LOCKSTEP_S3_CACHE_GIB", str(1.5 * size / 2**30))
    assert hashes[0] != hashes[1]
    assert 0 < cached() < 1.5 * size
    monkeypatch.setenv("LOCKSTEP_S3_CACHE_GIB", str(0.5 * size / 2**30))
    assert "raise LOCKSTEP_S3_CACHE_GIB" in refusal("train", job)


def test_mistakes_are_refused_at_once_with_their_cause_and_no_secret(bucket):
    def error(*flags, via=(), code=2):
        started = time.monotonic()
        text = run("train", write_job("job.yaml"), *flags, code=code, via=via).stderr
        assert time.monotonic() - started < 20
        assert "hush" not in text and SECRET_KEY not in text
        return text

    data = f"--set=data.path={bucket / 'set'}"
    assert f"data.path: {bucket / 'set'}: has no object" in error(data)
    assert "NoSuchBucket" in error("--out=s3://no-such-bucket/run")
    assert "SignatureDoesNotMatch" in error(data, via=["env", "AWS_SECRET_ACCESS_KEY=hush"])
    assert "there are no credentials" in error(data, via=KEYLESS)
    assert "takes no credentials" in error("--set=data.path=s3://me:hush@bucket/set")
    assert "without credentials" in error(
        data, via=["env", "AWS_ENDPOINT_URL=http://me:hush@[::1]"]
    )
    assert "`..`" in error(data + "/../other")
    assert "AWS_PROFILE" in error(data, via=["env", "AWS_PROFILE=missing"])
    with closed_port() as nowhere:
        assert "connect" in error(
            data, via=["env", f"AWS_ENDPOINT_URL_S3=http://{nowhere}"], code=1
        )
    Path("notes.txt").write_text("mine")
    bucket.put("notes.txt", "set/summary.json")
    assert f"{bucket / 'set'}: holds no" in error(data)
    assert "is a prefix" in error(f"--set=model.weights={bucket / 'set'}")
    assert f"{bucket / 'set'} is not a run's folder" in error("--out", bucket / "set")
    assert bucket.names() == ["set/summary.json"]
    assert "must be on this machine" in refusal("backup", bucket / "copy")
    assert "must be on this machine" in refusal("export", "job.yaml", "--onnx", bucket / "m.onnx")
    assert not Path("s3:").exists()


def test_credentials_come_from_files_a_token_or_an_agent_and_metadata_only_if_asked(bucket, minio):
    run("train", write_job("job.yaml", epochs=1), "--out=run")
    url = bucket.put("run")

    def inspect(code=0, **variables):
        settings = [f"AWS_{name}={it}" for name, it in variables.items()]
        return run("inspect", url, via=[*KEYLESS, "-u", "AWS_REGION", *settings], code=code).stderr

    Path("keys").write_text(
        f"[team]\naws_access_key_id = {ACCESS_KEY}\r\naws_secret_access_key={SECRET_KEY}\n"
    )
    Path("config").write_text(
        f"# Ours\n[profile team]\nregion = {REGION}\nservices = own\n"
        "[profile other]\nsso_session = x\n"
        f"[services own]\ns3 =\n  endpoint_url = http://{minio.address}\n"
    )
    files = {"SHARED_CREDENTIALS_FILE": "keys", "CONFIG_FILE": "config"}
    inspect(PROFILE="team", **files)
    assert "has sso_session" in inspect(2, PROFILE="other", **files)

    identity = {
        "WEB_IDENTITY_TOKEN_FILE": "token",
        "ROLE_ARN": minio.provider.role,
        "REGION": REGION,
    }
    Path("token").write_text(wrong := minio.provider.token("others"))
    assert wrong not in inspect(2, **identity)
    Path("token").write_text(token := minio.provider.token())
    inspect(**identity)

    form = {"Action": "AssumeRoleWithWebIdentity", "Version": "2011-06-15"}
    form |= {"RoleArn": minio.provider.role, "WebIdentityToken": token}
    answer = ElementTree.fromstring(
        fetch(minio.address, data=urllib.parse.urlencode(form).encode())
    )
    issued = {it.tag.partition("}")[2]: it.text for it in answer.find(".//{*}Credentials")}
    issued["Token"] = issued.pop("SessionToken")
    asked = []

    def agent(request):
        asked.append(request.path)
        if request.command == "PUT":
            return request.answer(b"pass")
        if "pass" not in request.headers.values():
            return request.answer(b"", 401)
        return request.answer(b"role" if request.path[-1] == "/" else json.dumps(issued).encode())

    with Server(agent) as server:
        metadata = {"EC2_METADATA_SERVICE_ENDPOINT": server.url, "REGION": REGION}
        assert "there are no credentials" in inspect(2, **metadata)
        assert not asked
        inspect(EC2_METADATA_DISABLED="false", **metadata)
        assert asked[2] == "/latest/meta-data/iam/security-credentials/role"
        container = {"CONTAINER_CREDENTIALS_FULL_URI": f"{server.url}/pod", "REGION": REGION}
        inspect(CONTAINER_AUTHORIZATION_TOKEN="pass", **container)
        assert asked[-1] == "/pod"


def test_a_store_with_tls_is_trusted_only_by_its_ca(bucket, minio):
    run("train", write_job("job.yaml", epochs=1), "--out=run")
    url = bucket.put("run")
    run("credentials", "secrets")
    made = json.loads(Path("secrets/cluster.json").read_text())
    Path("server.pem").write_text(made["certificate"] + made["key"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("server.pem")
    with Proxy(minio, tls) as proxy:
        via = ["env", f"AWS_ENDPOINT_URL={proxy.url}"]
        assert "certificate" in run("inspect", url, via=via, code=2).stderr
        run("inspect", url, via=[*via, "AWS_CA_BUNDLE=secrets/authority.pem"])


def test_a_run_in_a_store_is_a_runs_folder(bucket):
    (image, _), *_ = write_classes("photos")
    job = image_job("photos", checkpoint={"every_steps": 1})
    wanted = run_json("train", job, "--out=local")
    url = bucket / "runs/a"
    assert url in run("train", job, "--out", url).stdout
    files = sorted(str(it.relative_to("local")) for it in Path("local").rglob("*") if it.is_file())
    stored = bucket.names("runs/a")
    assert [it.partition(".tfevents")[0] for it in stored] == [
        it.partition(".tfevents")[0] for it in files
    ]
    assert digest(bucket.get("runs/a/model.safetensors", "got")) == wanted["weights_sha256"]

    via = elsewhere()
    assert run_json("evaluate", url, via=via)["eval"] == wanted["eval"]
    assert run("predict", url, image, via=via).stdout == run("predict", "local", image).stdout
    run("export", url, "--onnx=model.onnx", via=via)
    assert bucket.proxy.count("GET", "/checkpoints/") == 0
    run("verify", url, via=via)
    assert "different job" in refusal("train", job, "--set=seed=5", "--out", url)

    longer = "--set=epochs=3"
    more = run_json("train", job, longer)
    last = f"{url}/checkpoints/step-{wanted['steps']:08}.safetensors"
    for flags in (["--resume", last], ["--resume", url, "--out=other"], ["--resume", url]):
        resumed = run_json("train", job, longer, *flags, via=elsewhere())
        assert (result(resumed), resumed["resumed_from_step"]) == (result(more), wanted["steps"])
    assert digest(bucket.get("runs/a/model.safetensors", "got")) == more["weights_sha256"]
    assert digest(bucket.get("runs/a/model.earlier-1.safetensors", "got")) == result(wanted)[0]

    # The cache must not bring back what the user has deleted.
    bucket.rclone("delete", f"s3:{bucket.name}/runs")
    assert not run_json("train", job, "--set=seed=5", "--out", url)["resumed_from_step"]


@pytest.mark.full
def test_a_killed_run_resumes_on_another_machine_and_a_live_one_is_left_alone(
    bucket, start, impatient
):
    job = write_job("job.yaml", checkpoint={"every_steps": 20})
    command = "train", job, *FOR_EVER, "--threads=1", "--out", bucket / "run"
    first = start(LOCKSTEP, *command, stderr=subprocess.DEVNULL)
    wait_until(lambda: bucket.proxy.count("DELETE", "/checkpoints/"))
    for via in ((), elsewhere()):
        assert "another run is writing to" in run(*command, via=via, code=2).stderr
    first.kill()
    first.wait(timeout=60)

    deleted = bucket.proxy.count("DELETE", "/checkpoints/")
    second = start(*elsewhere(), LOCKSTEP, *command, "--json", stdout=subprocess.PIPE)
    wait_until(lambda: bucket.proxy.count("DELETE", "/checkpoints/") > deleted + 2)
    second.send_signal(signal.SIGTERM)
    stopped = json.loads(second.communicate(timeout=60)[0])
    assert 0 < stopped["resumed_from_step"] < stopped["steps"]
    assert ".lease" not in bucket.names("run")
    cut = "train", job, *FOR_EVER, f"--set=max_steps={stopped['steps']}"
    resumed = run_json(*cut, "--resume", bucket / "run", "--out=end", via=elsewhere())
    assert resumed["resumed_from_step"] == stopped["steps"]
    assert result(resumed) == result(run_json(*cut))


@pytest.mark.full
def test_a_run_has_the_undisturbed_bits_through_a_store_that_keeps_failing(bucket, impatient):
    local = write_idx("set", random_split(150))
    model = {"layers": ["flatten", {"linear": 14000}, "relu", {"linear": 10}]}
    job = write_job("job.yaml", model=model, data={"path": local}, checkpoint={"every_steps": 2})
    wanted = run_json("train", job, "--out=local")
    flags = f"--set=data.path={bucket.put(local)}", "--out", bucket / "run"
    bucket.proxy.fault = now_and_then("error", "drop", "cut", "lost", "garble")
    assert result(run_json("train", job, *flags)) == result(wanted)
    assert bucket.proxy.count("PUT", "partNumber=2") > 0
    run("verify", bucket / "run", via=elsewhere())
    assert len(set(bucket.proxy.faults)) == 5
    stored = bucket.get("run", "stored")
    assert digest(stored / "model.safetensors") == wanted["weights_sha256"]
    assert sorted(os.listdir(stored / "checkpoints")) == sorted(os.listdir("local/checkpoints"))


@pytest.mark.full
def test_a_summary_in_the_store_claims_no_weights_that_are_not_there(bucket, monkeypatch):
    job = write_job("job.yaml", epochs=1)
    monkeypatch.setenv("LOCKSTEP_S3_TIMEOUT", "1")

    def refuse(*endings):
        bucket.proxy.fault = lambda method, path: (
            "error" if method == "PUT" and any(it in path for it in endings) else None
        )

    # So the run has ended before its first upload.
    refuse("summary.json", ".safetensors")
    run("train", job, "--out", bucket / "run", code=1)
    refuse(".safetensors")
    run("train", job, "--out", bucket / "run", code=1)
    early = json.loads(bucket.get("run/summary.json", "early").read_text())
    assert (early["state"], early["weights_sha256"], early["checkpoints"]) == ("RUNNING", "", [])
    refuse()
    due = run_json("train", job, "--out", bucket / "run")["weights_sha256"]
    assert json.loads(bucket.get("run/summary.json", "last").read_text())["weights_sha256"] == due
    assert digest(bucket.get("run/model.safetensors", "weights")) == due


@pytest.mark.full
def test_a_run_that_ends_while_the_store_is_away_loses_nothing(bucket, monkeypatch):
    job = write_job("job.yaml", epochs=2)
    run("train", job, "--set=epochs=1", "--out", bucket / "run")
    monkeypatch.setenv("LOCKSTEP_S3_TIMEOUT", "1")
    due = result(run_json("train", job))[0]
    bucket.proxy.fault = lambda method, path: (
        "error" if method == "PUT" and ".safetensors" in path else None
    )
    failed = run("train", job, "--resume", bucket / "run", "--json", code=1)
    assert "the same command will send it" in json.loads(failed.stdout)["error"]
    assert json.loads(bucket.get("run/summary.json", "got").read_text())["weights_sha256"] != due
    bucket.proxy.release()
    monkeypatch.delenv("LOCKSTEP_S3_TIMEOUT")
    again = run_json("train", job, "--resume", bucket / "run")
    assert again["resumed_from_step"] == again["steps"]
    assert digest(bucket.get("run/model.safetensors", "got")) == due


def test_a_run_deletes_no_checkpoint_before_the_next_is_stored_and_stops_if_taken_over(
    bucket, start, impatient
):
    job = write_job("job.yaml", checkpoint={"every_steps": 50, "keep": 1})
    flags = *FOR_EVER, "--threads=1", "--out", bucket / "run"
    process = start(LOCKSTEP, "train", job, *flags, stderr=subprocess.PIPE)
    bucket.proxy.fault = now_and_then("error", "lost")
    wait_until(lambda: bucket.proxy.count("DELETE", "/step-") > 3)
    stored = set()
    for method, path in list(bucket.proxy.passed):
        if "/step-" in path:
            stored = stored | {path} if method == "PUT" else stored - {path}
            assert stored

    def is_taken_over():
        Path("lease").write_text(json.dumps({"holder": "another", "nonce": uuid.uuid4().hex}))
        bucket.put("lease", "run/.lease")
        return process.poll() is not None

    wait_until(is_taken_over)
    assert process.returncode == 1
    assert "another run has taken" in process.stderr.read()


def relayed(cluster):
    """How many files have gone through the coordinator."""
    counts = cluster.coordinator.metrics().items()
    calls = [(key[1], it) for key, it in counts if key[0] == "lockstep_rpc_seconds_count"]
    return sum(it for name, it in calls if name.endswith(("UploadArtifact", "DownloadArtifact")))


def test_a_worker_reads_a_shard_that_is_one_object(bucket, cluster):
    write_shard("shard.tar", write_classes("photos"))
    cluster.add("worker", "--data-root", bucket / "data")
    job = image_job("shard.tar")
    run("submit", job, f"--set=data.path={bucket.put('shard.tar', 'data/shard.tar')}")
    assert result(run_json("watch", "1")) == result(run_json("train", job))


def assert_only_whole_artifacts(bucket):
    """Returns their names."""
    stored = bucket.get("kept", f"kept-{uuid.uuid4().hex}")
    names = set(os.listdir(stored)) - {"lockstep-artifacts.json"}
    assert all(digest(stored / name) == name for name in names)
    return names


def test_workers_without_keys_move_artifacts_directly_and_users_through_the_coordinator(
    bucket, start_cluster
):
    write_credentials("--user", "alice")
    as_node = "--credentials", "secrets/cluster.json"
    cluster = start_cluster("--artifacts", bucket / "kept", *as_node)
    cluster.add("worker", *as_node, via=KEYLESS)
    job = write_job("job.yaml", model=WIDE, epochs=1)
    first = run_json("train", job, "--out=first")
    as_alice = "--credentials", "secrets/alice.json"
    run("submit", job, "--set=model.weights=first/model.safetensors", *as_alice, via=KEYLESS)
    done = run_json("watch", "1")
    assert result(done) == result(
        run_json("train", job, "--set=model.weights=first/model.safetensors")
    )
    assert bucket.proxy.count("PUT", "partNumber=2") == 1
    assert bucket.proxy.count("PUT", f"{done['weights_sha256']}?partNumber=1") == 1
    assert {first["weights_sha256"], done["weights_sha256"]} < assert_only_whole_artifacts(bucket)
    assert not os.listdir("state/artifacts")

    with _api.Connection(
        cluster.coordinator.address, "secrets/alice.json", None
    ).channel as channel:
        token = json.loads(Path("secrets/alice.json").read_text())["token"]
        sign = _api.method(channel, "TransferService.SignDownload")
        request = _api.message("SignDownloadRequest", sha256=done["weights_sha256"])
        answer = sign(request, timeout=30, metadata=[("authorization", f"Bearer {token}")])
        assert not answer.HasField("request")
    run("fetch", "1", "--out=fetched", *as_alice, via=KEYLESS)
    assert digest("fetched/model.safetensors") == done["weights_sha256"]
    run("fetch", "1", "--out", bucket / "fetched")
    assert run_json("evaluate", bucket / "fetched")["eval"] == done["eval"]
    run("backup", "copy")
    assert done["weights_sha256"] in os.listdir("copy/artifacts")
    assert_nowhere([ACCESS_KEY, SECRET_KEY], "state", "copy", "fetched")


@pytest.mark.full
def test_a_worker_that_cannot_reach_the_store_goes_through_the_coordinator(bucket, start_cluster):
    cluster = start_cluster("--artifacts", bucket / "kept")
    job = write_job("job.yaml", model=MIDDLING, checkpoint={"every_steps": 20})
    near = cluster.add("worker")
    run("submit", job, *FOR_EVER)
    status_when("1", lambda it: it["checkpoints"])
    run("pause", "1")
    run("resume", "1")
    gets_further("1")
    assert relayed(cluster) == 0 < bucket.proxy.count("GET", "/kept/")
    near.stop()
    with closed_port() as nowhere:
        cluster.add("worker", via=["env", f"all_proxy=http://{nowhere}"])
        gets_further("1")
        assert_undisturbed_so_far("1", job)
    assert relayed(cluster) >= 2
    run("cancel", "1")
    run("delete", "1")
    wait_until(lambda: len(bucket.names("kept")) == 1)


@pytest.mark.parametrize("zero", [1, pytest.param(0, marks=pytest.mark.full)])
def test_a_job_has_the_undisturbed_bits_through_a_store_that_fails_stalls_and_restarts(
    bucket, minio, start_cluster, impatient, zero
):
    cluster = start_cluster("--artifacts", bucket / "kept", "--heartbeat-timeout", 3)
    workers = [cluster.add("worker") for _ in range(2)]
    job = write_job("job.yaml", model=MIDDLING, checkpoint={"every_steps": 50}, sync={"zero": zero})
    run("submit", job, *FOR_EVER, *PAIR)

    def saves_again():
        steps = run_json("status", "1")["steps"]
        return status_when("1", lambda it: max(it["checkpoints"], default=0) > steps)

    saves_again()
    bucket.proxy.fault = now_and_then("error", "drop", "cut", "lost", "garble")
    wait_until(lambda: len(bucket.proxy.faults) > 6)
    saves_again()
    bucket.proxy.stall()
    ends = time.monotonic() + 4
    while time.monotonic() < ends:
        assert saves_again()["recoveries"] == 0
    bucket.proxy.release()
    minio.kill()
    saves_again()
    minio.start()
    saves_again()

    # All that the next processes have is in the store.
    run("pause", "1")
    wait_until(lambda: not os.listdir("state/artifacts"))
    for service in (*workers, cluster.coordinator):
        service.stop(signal.SIGKILL)
    cluster.start_coordinator(cluster.coordinator.address)
    bucket.proxy.fault = now_and_then("error", "drop", "cut")
    for _ in workers:
        cluster.add("worker")
    paused = run_json("resume", "1")["steps"]
    assert gets_further("1", state="RUNNING")["steps"] > paused
    assert "damaged or missing" not in run("logs", "1").stdout
    assert_undisturbed_so_far("1", job)
    assert assert_only_whole_artifacts(bucket)


def test_a_delete_that_arrives_late_cannot_take_a_new_copy(bucket, start_cluster, impatient):
    start_cluster("--artifacts", bucket / "kept").add("worker")
    job = write_job("job.yaml", model=WIDE, epochs=1)
    run("submit", job)
    weights = run_json("watch", "1")["weights_sha256"]
    late = "DELETE", weights
    bucket.proxy.fault = lambda method, path: "stall" if (method, path[-64:]) == late else None
    run("delete", "1")
    wait_until(lambda: bucket.proxy.faults)
    run("submit", job)
    assert run_json("watch", "2")["weights_sha256"] == weights
    bucket.proxy.release()
    wait_until(lambda: bucket.proxy.count(*late))
    run("fetch", "2", "--out=run")
    assert digest("run/model.safetensors") == weights


def test_a_state_and_its_prefix_belong_together(bucket, start_cluster):
    cluster = start_cluster()
    cluster.add("worker")
    run("submit", write_job("job.yaml"))
    weights = run_json("watch", "1")["weights_sha256"]
    cluster.coordinator.stop()
    cluster.flags = "--artifacts", bucket / "kept"
    cluster.start_coordinator(cluster.coordinator.address)
    wait_until(lambda: not os.listdir("state/artifacts"))
    assert weights in assert_only_whole_artifacts(bucket)
    assert run_json("fetch", "1", "--out=run")["weights_sha256"] == weights
    cluster.coordinator.stop()
    command = "coordinator", "--listen=127.0.0.1:0", "--http=127.0.0.1:0"
    assert "--artifacts: is needed" in refusal(*command, "--state=state")
    assert "lacks the artifacts" in refusal(
        *command, "--state=state", "--artifacts", bucket / "new"
    )
    assert "another coordinator's" in refusal(*command, "--state=other", *cluster.flags)


def test_a_worker_reads_a_store_only_under_its_roots(bucket, cluster):
    local = write_idx("set", random_split(100))
    job = write_job("job.yaml", data={"path": local})
    allowed, other = bucket.put(local, "open/set"), bucket.put(local, "open-not/set")
    cluster.add("worker", "--data-root", bucket / "open", via=elsewhere())
    run("submit", job, f"--set=data.path={other}", via=KEYLESS)
    assert "start the worker with --data-root" in run("watch", "1", code=2).stderr
    assert not bucket.proxy.passed
    wanted = result(run_json("train", job))
    run("submit", job, f"--set=data.path={allowed}", via=KEYLESS)
    assert result(run_json("watch", "2")) == wanted
    run("submit", job, f"--set=data.path={other}", "--upload-data")
    assert result(run_json("watch", "3")) == wanted


@pytest.mark.full
def test_python_takes_data_in_a_store_and_refuses_a_run_there(bucket, fit):
    url = bucket.put(write_idx("set", random_split(40)))
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(100, 10))
    trained = lockstep.fit(module, url, epochs=1, out="run", progress=False)
    assert trained.summary["state"] == "SUCCEEDED"
    assert url in Path("run/job.yaml").read_text()
    for call in (
        lambda: lockstep.fit(module, url, out=bucket / "run"),
        lambda: lockstep.fit(module, Path(url)),
        lambda: lockstep.Run(bucket / "run"),
    ):
        with pytest.raises(lockstep.Error, match="must be on this machine"):
            call()
    assert not Path("s3:").exists()


def test_the_chart_gives_keys_only_to_the_pods_that_need_them():
    def pods(settings):
        command = program("helm"), "template", "team", ROOT / "deploy/helm/lockstep", "--set"
        text = subprocess.run([*command, settings], capture_output=True, check=True, timeout=60)
        found = (it["spec"].get("template") for it in yaml.safe_load_all(text.stdout) if it)
        return {it["metadata"]["labels"]["lockstep/role"]: it["spec"] for it in found if it}

    settings = "s3.artifacts=s3://b/kept,s3.secret=keys,s3.serviceAccount=it,s3.env.AWS_REGION=r"
    for more, signers in (("", {"coordinator"}), (",s3.dataRoots={s3://b/sets}", {"worker"})):
        for role, pod in (made := pods(settings + more)).items():
            signs = role in signers | {"coordinator"}
            assert ("envFrom" in pod["containers"][0]) == ("serviceAccountName" in pod) == signs
            assert {"name": "AWS_REGION", "value": "r"} in pod["containers"][0]["env"]
    assert "--artifacts=s3://b/kept" in made["coordinator"]["containers"][0]["args"]
    assert "--data-root=s3://b/sets" in made["worker"]["containers"][0]["args"]
