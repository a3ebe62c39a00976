"""Pretrained weights, from a stand-in for the hub on loopback."""

import hashlib
import http.server
import json
import threading
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchvision
import yaml

from tests.harness import ROOT, closed_port, refusal, run, run_json
from tests.pictures import picture_job, write_classes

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
        body = self.server.files[name]
        if folder.endswith("/store"):
            self.answer(200, {}, body[: self.server.cut])
        elif f"/{REPOSITORY}/resolve/" in folder + "/":
            headers = {
                "X-Repo-Commit": COMMIT,
                "X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"',
            }
            self.answer(302, headers | {"Location": f"/store/{name}"})
        else:
            self.answer(404, {})

    def answer(self, code, headers, body=b""):
        self.send_response(code)
        for name, value in (headers | {"Content-Length": len(body)}).items():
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
        server.requests, server.cut = [], None
        server.files = {
            "model.safetensors": safetensors.torch.save(torchvision.models.resnet18().state_dict()),
            "config.json": json.dumps({"pretrained_cfg": CONFIG}).encode(),
        }
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def pretrained_job(name=True):
    return picture_job(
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
    assert run_json("train", "job.yaml", "--out=run")["weights_sha256"] == summary["weights_sha256"]
    assert len(hub.requests) == 4
    assert [it["name"] for it in run_json("models") if it["cached"]] == ["resnet18"]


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


@pytest.mark.plain_build
def test_finetuning_tells_ants_from_bees(real_data, real_hub):
    photos = real_data("photos")
    job = ROOT / "examples/finetune.yaml"
    summary = run_json("train", job, f"--set=data.path={photos}", "--set=device=cpu", "--out=run")
    assert summary["eval"]["top1"] >= 0.86
    guesses = [it["class"] for it in run_json("predict", "run", photos / "val/bees")]
    assert guesses.count("bees") > guesses.count("ants")
