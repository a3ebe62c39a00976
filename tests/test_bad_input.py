"""One clear line, exit code 2, and no run."""

import gzip
import os
import socket
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from tests.harness import random_split, refusal, run, run_json, write_idx, write_job

JOB = """\
model:
  layers:
    - conv2d: {out_channels: 4, kernel_size: 3}
    - flatten
    - linear: {out_features: 10}
data:
  dataset: generated_digits
epochs: 1
"""


@pytest.mark.parametrize("command", ["train", "submit"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epoch", 'job.yaml:8: unknown key "epoch"; did you mean "epochs"?'),
        (
            "epochs: 1",
            "epochs: one",
            'job.yaml:8: epochs: expected a whole number, but found "one"',
        ),
        ("size: 3", "size: 30", "job.yaml:3: model.layers.0.conv2d: a 30x30 kernel does not fit"),
        ("flatten", "relu", "job.yaml:5: model.layers.2.linear: needs a flat row of features"),
        ("features: 10", "features: 5", "job.yaml:5: model.layers.2: the model ends in 5 scores"),
        (
            "generated_digits",
            "mnsit",
            'job.yaml:7: data.dataset: "mnsit" is not supported; did you',
        ),
        (
            "epochs",
            "  train_transforms: [normalize: {mean: [0.5], std: [0.5]}]\nepochs",
            "job.yaml:8: data.train_transforms: has normalize, but data.eval_transforms has none",
        ),
    ],
)
def test_a_wrong_job_is_refused_with_its_line(command, old, new, message):
    Path("job.yaml").write_text(JOB.replace(old, new))
    assert refusal(command, "job.yaml").startswith(f"lockstep: {message}")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "absent.yaml"], "absent.yaml: No such file"),
        (["train", "."], "is a folder"),
        (["train", "job.yaml", "--workers", "0"], "--workers"),
        (["train", "job.yaml", "--wrokers", "2"], "--wrokers"),
        (["train", "job.yaml", "--set", "optimizer.lrr=1"], 'did you mean "lr"?'),
        (["train", "job.yaml", "--set", "data.path=absent"], "absent: does not exist"),
        (["train", "job.yaml", "--set", "data.path=."], "holds no folders of images"),
        (["train", "job.yaml", "--set", "model.weights=job.yaml"], "is not a safetensors file"),
        (["trian"], 'did you mean "train"?'),
        (["status", "1", "--coordinator", "localhost"], "--coordinator: expected an address"),
        (["worker", "--listen", "0.0.0.0:0"], "--insecure"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    Path("job.yaml").write_text(JOB)
    assert message in refusal(*arguments)


def test_a_refusal_is_json_on_request():
    assert "No such file" in run_json("train", "absent.yaml", code=2)["error"]


def test_weights_that_do_not_fit_are_named():
    Path("job.yaml").write_text(JOB)
    save_file({"0.weight": torch.zeros(4, 1, 3, 3), "fc.weight": torch.zeros(1)}, "w")
    line = refusal("train", "job.yaml", "--set", "model.weights=w")
    assert 'it lacks "0.bias", "2.weight", "2.bias"; the model has no "fc.weight"' in line


@pytest.mark.parametrize("gzipped", [True, False])
def test_a_truncated_data_file_is_named(gzipped):
    job = write_job("job.yaml", data={"path": write_idx("data", random_split(5000))})
    images = Path("data/train-images-idx3-ubyte.gz")
    whole = images.read_bytes()
    images.write_bytes((whole if gzipped else gzip.decompress(whole))[:-150])
    message = f"data.path: {images.resolve()}: is truncated"
    assert message in refusal("submit", job)
    last_line = run("train", job, code=2).stderr.splitlines()[-1]
    assert last_line.startswith("lockstep: job.yaml:")
    assert message in last_line


@pytest.mark.parametrize("command", ["train", "submit"])
def test_a_label_out_of_range_is_named(command):
    images, labels = random_split(50)
    labels[17] = 12
    job = write_job("job.yaml", data={"path": write_idx("data", (images, labels))})
    assert refusal(command, job).endswith(
        "labels-idx1-ubyte.gz: sample 17 has the label 12, outside the model's range of 0 to 9"
    )


@pytest.mark.parametrize("role", ["coordinator", "worker", "server"])
@pytest.mark.parametrize(("flag", "other"), [("--listen", "--http"), ("--http", "--listen")])
def test_a_port_in_use_is_named(role, flag, other):
    state = ["--state", "state"] if role == "coordinator" else []
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = refusal(role, flag, address, other, ":0", *state)
    assert line == f"lockstep: {flag}: cannot listen on {address}: Address already in use"


@pytest.mark.parametrize(
    "arguments",
    ["submit job.yaml", "status 1", "watch 1", "cancel 1", "fetch 1 --out run", "jobs", "workers"],
)
def test_a_coordinator_that_is_down_is_named(arguments):
    write_job("job.yaml")
    address = os.environ["LOCKSTEP_COORDINATOR"]
    line = refusal(*arguments.split(), code=1)
    assert line == f"lockstep: cannot reach the coordinator at {address}: nothing listens there"
