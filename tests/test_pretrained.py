"""Pretrained weights, from a stand-in for the hub on loopback."""

import hashlib
import http.server
import json
import shutil
import threading
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
import torchvision
import yaml

from tests.harness import ROOT, closed_port, refusal, run, run_json
from tests.images import image_job, write_classes

COMMIT = "c0ffee" * 6 + "abcd"
REPOSITORY = "timm/resnet18.a1_in1k"
CONFIG = {
    "input_size": [3, 32, 32],
    "crop_pct": 0.8,
    "interpolation": "bicubic",
    "mean": [0.1, 0.2, 0.3],
}


class Hub(http.server.BaseHTTPRequestHandler):
    """Like the real one, it names the commit and the checksum, and then redirects."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        folder, _, name = self.path.rpartition("/")
        body = self.server.files.get(name)
        if self.server.refusals:
            self.answer(*self.server.refusals.pop(0))
        elif body is None:
            self.answer(404, {})
        elif folder.endswith("/store"):
            self.send_file(body[: self.server.cut])
        elif f"/{REPOSITORY}/resolve/" in folder + "/":
            headers = {
                "X-Repo-Commit": self.server.main if folder.endswith("/main") else COMMIT,
                "X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"',
            }
            self.answer(302, headers | {"Location": f"/store/{name}"})
        else:
            self.answer(404, {})

    def send_file(self, body):
        start = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start)
        headers = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
        sent = body[start:][: self.server.breaks_after]
        self.answer(206 if start else 200, headers | {"Content-Length": len(body) - start}, sent)

    def answer(self, code, headers, body=b""):
        self.send_response(code)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    write_classes("data", 3, size=(50, 40))
    torch.manual_seed(0)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.refusals, server.starts = [], [], []
        server.main = COMMIT
        server.cut = server.breaks_after = None
        server.files = {
            "model.safetensors": safetensors.torch.save(torchvision.models.resnet18().state_dict()),
            "config.json": json.dumps({"pretrained_cfg": CONFIG}).encode(),
        }
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def pretrained_job(name=True):
    return image_job(
        "data", model={"arch": "resnet18", "pretrained": name, "freeze": "!fc"}, epochs=1
    )


def test_weights_are_fetched_once_and_bring_their_preprocessing(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    summary = run_json("train", pretrained_job(), "--workers=2", "--out=run")
    assert summary["pretrained"] == f"{REPOSITORY}@{COMMIT}"
    assert [token for _, token in hub.requests] == ["Bearer hf_secret"] * 4

    data = yaml.safe_load(Path("run/job.yaml").read_text())["data"]
    assert data["eval_transforms"][0]["resize"] == {"size": [40], "interpolation": "bicubic"}
    assert data["transforms"][0]["normalize"]["mean"] == CONFIG["mean"]
    cached = Path("huggingface/hub/models--timm--resnet18.a1_in1k/snapshots", COMMIT)
    theirs, ours = (
        safetensors.torch.load_file(f"{at}/model.safetensors") for at in (cached, "run")
    )
    assert torch.equal(ours["layer3.0.conv1.weight"], theirs["layer3.0.conv1.weight"])

    assert run_json("train", "run/job.yaml")["weights_sha256"] == summary["weights_sha256"]
    assert len(hub.requests) == 4
    assert [it["name"] for it in run_json("models") if it["cached"]] == ["resnet18"]

    # On another machine, after the repository has moved on.
    shutil.rmtree("huggingface")
    hub.main = "1" * 40
    again = run_json("train", "job.yaml", "--out=run")
    assert all(again[key] == summary[key] for key in ("weights_sha256", "pretrained"))


def test_inspect_shows_the_head_that_training_would_make(hub):
    shapes = {it["name"]: it["shape"] for it in run_json("inspect", pretrained_job())["tensors"]}
    assert shapes["fc.weight"] == [len(list(Path("data").iterdir())), 512]


def test_the_workers_of_a_cluster_get_them_from_the_coordinator(hub, cluster):
    cluster.add("worker", "--data-root=data", via=("env", "HF_HUB_OFFLINE=1", "HF_HOME=none"))
    job = run_json("submit", pretrained_job(REPOSITORY))["job"]
    assert (
        run_json("watch", job)["weights_sha256"] == run_json("train", "job.yaml")["weights_sha256"]
    )


def test_a_proxy_is_used(hub, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{hub.server_port}")
    with closed_port() as nowhere:
        monkeypatch.setenv("HF_ENDPOINT", f"http://{nowhere}")
        run("train", pretrained_job())
    assert hub.requests[0][0].startswith(f"http://{nowhere}/{REPOSITORY}")


def test_what_cannot_be_had_is_refused_with_the_cause(hub, monkeypatch):
    assert "check its name" in refusal("train", pretrained_job("timm/other"))
    assert "expected true or a repository" in refusal("train", pretrained_job("../../up"))
    hub.cut = 1000
    assert "wrong checksum" in run("train", pretrained_job(), code=2).stderr
    assert not [file for file in Path("huggingface").rglob("*") if file.is_file()]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in refusal("train", pretrained_job())


def recorded_data(*flags):
    run("train", "job.yaml", "--dry-run", "--out=run", *flags)
    return yaml.safe_load(Path("run/job.yaml").read_text())["data"]


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": {"pretrained_cfg": CONFIG}},
        {"config.json": CONFIG},
        {"config.json": {}, "preprocessor_config.json": {"image_mean": CONFIG["mean"], "size": 32}},
    ],
    ids=["timm", "flat", "transformers"],
)
def test_the_weights_normalisation_follows_any_transforms_but_another(hub, files):
    hub.files |= {name: json.dumps(config).encode() for name, config in files.items()}
    pretrained_job()
    resize, normalize = recorded_data("--set=data.transforms=[resize: [32, 32]]")["transforms"]
    assert ("resize" in resize, normalize["normalize"]["mean"]) == (True, CONFIG["mean"])
    own = "--set=data.transforms=[resize: [32, 32], normalize: {mean: 0.7, std: 1}]"
    assert recorded_data(own)["transforms"][-1]["normalize"]["mean"] == [0.7]


def test_googlenet_gets_pixels_from_minus_one_to_one():
    write_classes("data", 2, size=(80, 70))
    image_job("data", model={"arch": "googlenet"}, batch_size=2, eval={"batch_size": 1})
    assert recorded_data()["transforms"] == [{"normalize": {"mean": [0.5] * 3, "std": [0.5] * 3}}]


def test_a_busy_hub_is_tried_again_and_a_broken_download_resumed(hub):
    hub.refusals, hub.breaks_after = [(429, {"Retry-After": 1}), (503, {})], 20_000_000
    errors = run("train", pretrained_job(), "--dry-run").stderr
    assert "429; trying again in 1.0 s" in errors
    assert f"pretrained: true stands for {REPOSITORY}" in errors
    assert hub.starts[:3] == [0, 20_000_000, 40_000_000]


def test_sharded_weights_of_a_pull_request_are_the_same_weights(hub):
    expected = run_json("train", pretrained_job())["weights_sha256"]
    shutil.rmtree("huggingface")
    tensors = safetensors.torch.load(hub.files.pop("model.safetensors"))
    places = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    for file in set(places.values()):
        hub.files[file] = safetensors.torch.save(
            {n: tensors[n] for n in places if places[n] == file}
        )
    job = pretrained_job(f"{REPOSITORY}@refs/pr/1")
    assert run_json("train", job)["weights_sha256"] == expected
    assert any("/resolve/refs%2Fpr%2F1/" in path for path, _ in hub.requests)
    cached = huggingface_hub.try_to_load_from_cache(
        REPOSITORY, file, "huggingface/hub", "refs/pr/1"
    )
    assert Path(cached).read_bytes() == hub.files[file]


def test_the_variables_and_the_cache_of_the_hubs_own_client_are_understood(hub, monkeypatch):
    variables = {"HOME": str(Path.cwd()), "HF_HOME": "~/hf", "HF_TOKEN": "hf_secret"}
    for name, value in (variables | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes"}).items():
        monkeypatch.setenv(name, value)
    run("train", pretrained_job(), "--dry-run")
    assert {token for _, token in hub.requests} == {None}
    # timm keeps nothing but the weights.
    (config,) = Path("hf/hub").rglob("config.json")
    config.unlink()
    monkeypatch.setenv("HF_HUB_OFFLINE", "ON")
    hub.requests.clear()
    assert recorded_data()["transforms"][0]["normalize"]["mean"] == [0.485, 0.456, 0.406]
    assert not hub.requests


@pytest.mark.full
@pytest.mark.plain_build
def test_finetuning_tells_ants_from_bees(real_data, real_hub):
    photos = real_data("photos")
    job = ROOT / "examples/finetune.yaml"
    summary = run_json("train", job, f"--set=data.path={photos}", "--set=device=cpu", "--out=run")
    assert summary["eval"]["top1"] >= 0.86
    guesses = [it["class"] for it in run_json("predict", "run", photos / "val/bees")]
    assert guesses.count("bees") > guesses.count("ants")
