"""Past each limit of docs/limits.md the refusal is quick, and needs little memory."""

import gzip
import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import lockstep
from tests.harness import AWKWARD_JOB, run, write_idx, write_job
from tests.images import image, image_job, write_classes

# A sanitizer maps terabytes for itself.
CAP = () if "ASAN_OPTIONS" in os.environ else ("prlimit", f"--data={512 << 20}", "--cpu=20")


def refused(*arguments):
    return run(*arguments, via=CAP, code=2, timeout=120).stderr.splitlines()[-1]


def sparse(path, size, start=b""):
    Path(path).write_bytes(start)
    os.truncate(path, size)


LAUGHS = "".join(f"  - &a{i + 1} {{residual: [{f'*a{i}, ' * 9}]}}\n" for i in range(30))


@pytest.mark.parametrize("command", ["train", "submit"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * (1 << 20) + "\n", "larger than the limit"),
        ("model: " + "[" * 200_000, "deep"),
        ("model:\n  layers: " + "[residual: " * 60 + "[relu]" + "]" * 60, "deep"),
        ("model:\n  layers:\n  - &a0 relu\n" + LAUGHS, "100,000"),
        ("model: &m {layers: [residual: *m]}", "deep"),
        ("model: {layers: [" + "relu, " * 1001 + "]}", "1,000"),
        (f"name: {'n' * 201}\nmodel: resnet18", "200"),
        ("model: {layers: [flatten, linear: 16777216, linear: 16777216]}", "model.layers"),
        ("model: resnet18\nbatch_size: 1048576\nshard_size: 1", "16,384"),
    ],
    ids=["size", "brackets", "depth", "aliases", "cycle", "layers", "name", "tensor", "shards"],
)
def test_a_job_file(command, text, words):
    Path("job.yaml").write_text(f"data: generated_digits\n{text}")
    line = refused(command, "job.yaml")
    assert line.startswith("lockstep: job.yaml") and words in line


def test_a_sweep():
    values = list(range(1, 1000))
    text = f"job: {write_job('job.yaml')}\nparameters: {{seed: {values}, epochs: {values}}}"
    Path("sweep.yaml").write_text(text)
    assert "10,000 trials" in refused("sweep", "sweep.yaml", "--local")


def test_the_settings_of_all_unfinished_sweeps(cluster):
    # Each sweep has 57 MiB.
    parameters = [
        {"key": "seed", "values": {"values": list(map(str, range(10_000)))}},
        *({"key": it, "values": {"values": ["n" * 3000]}} for it in ("name", "project")),
    ]
    spec = {"job": "job.yaml", "parameters": parameters}
    with lockstep.Client() as client:
        for _ in range(4):
            client._link.call("JobService.CreateSweep", spec=spec)
        with pytest.raises(lockstep.Error, match="over 256") as caught:
            client._link.call("JobService.CreateSweep", spec=spec)
    assert caught.value.code == "RESOURCE_EXHAUSTED"


def test_an_images_pixels_and_bytes():
    run("train", image_job(write_classes("data")[0][0].parent.parent), "--out", "run")
    image().save(file := io.BytesIO(), "png")
    png = bytearray(file.getvalue())
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("wide.png").write_bytes(png)
    sparse("long.png", 513 << 20, file.getvalue())
    assert "wide.png: is 60000x60000" in refused("predict", "run", "wide.png")
    assert "long.png: is over the limit of 512" in refused("predict", "run", "long.png")


@pytest.mark.parametrize(
    ("size", "start", "words"),
    [
        (2 << 30, b"", "larger than the limit"),
        (0, b"a.png,x\n" + b"," * (20 << 20), "list.csv:2: the row is over 1"),
        (0, b"a.png,x\n" + b'x"' * (400 << 10), "list.csv:2:"),
        (0, b'a.png,x\na.png,"y\na.png,x\n', "list.csv:2: a quotation mark is not closed"),
    ],
    ids=["size", "row", "quotes", "open quote"],
)
def test_a_list(size, start, words):
    image().save("a.png")
    sparse("list.csv", size or len(start), start)
    assert words in refused("train", image_job("list.csv"))


def test_arrays():
    write_idx("idx", (np.zeros((2, 4, 4)), [0, 1]))
    header = struct.pack(">4I", 0x803, 1 << 20, 1 << 10, 1 << 10)
    Path("idx/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(header))
    assert "over the limit of 8" in refused("train", image_job("idx"))

    Path("numpy").mkdir()
    np.save("numpy/y_train.npy", [0])
    np.lib.format.open_memmap("numpy/x_train.npy", "w+", np.uint8, (100_000_001, 1))
    assert "the limits are 100,000,000 samples" in refused("train", image_job("numpy"))


@pytest.mark.parametrize(
    ("key", "size", "start", "words"),
    [
        ("weights", 1025 << 30, b"", "larger than the limit"),
        ("weights", 17 << 20, struct.pack("<Q", (16 << 20) + 1) + b"{", "header over the limit"),
        ("onnx", 2 << 30, b"", "larger than the limit"),
    ],
    ids=["weights", "header", "onnx"],
)
def test_a_models_file(key, size, start, words):
    sparse("model", size, start)
    assert words in refused("train", write_job("job.yaml"), "--set", f"model.{key}=model")


def test_an_upload(cluster):
    write_classes("data")
    for number in range(3):
        sparse(f"data/red/film{number}.png", 21 << 30)
    assert "60" in refused("submit", image_job("data"), "--upload-data")
    assert not list(Path("state/artifacts").iterdir())


def test_the_rate_of_calls(start_cluster):
    start_cluster("--max-rate", 1)
    accepted = []
    with lockstep.Client() as client, pytest.raises(lockstep.Error, match="--max-rate") as caught:
        while len(accepted) < 1000:
            accepted.append(client.submit(AWKWARD_JOB))
    assert caught.value.code == "RESOURCE_EXHAUSTED"
    assert len(accepted) >= 5
