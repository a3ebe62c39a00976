"""What makes two runs the same, and the defaults that a job is given."""

import os
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.harness import (
    FOR_EVER,
    assert_undisturbed_so_far,
    gets_further,
    random_split,
    refusal,
    result,
    run,
    run_json,
    wait_until,
    write_idx,
    write_job,
)
from tests.images import image_job, write_classes, write_shard

LINEAR = {"layers": ["flatten", {"linear": 10}]}


def change_one_byte(file, at):
    """Its size and its time stay."""
    before = file.stat()
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_arrays(folder, count=640):
    Path(folder).mkdir()
    images, labels = random_split(count)
    np.save(f"{folder}/x_train.npy", images.astype(np.uint8))
    np.save(f"{folder}/y_train.npy", labels)
    return Path(folder, "x_train.npy")


@pytest.mark.parametrize("kind", ["arrays", "idx", "images", "shard"])
def test_one_changed_byte_is_other_data(kind):
    images, labels = random_split(640)
    written = write_classes("images", 100, extension="bmp") if kind in ("images", "shard") else []

    def save():
        if kind == "idx":
            write_idx(kind, (images, labels))
        elif kind == "shard":
            Path(kind).mkdir(exist_ok=True)
            write_shard("shard/a.tar", written)

    file = write_arrays(kind) if kind == "arrays" else written and written[1][0]
    save()
    job = write_job("job.yaml", model=LINEAR, data={"path": kind, "holdout": 0}, epochs=1)
    before = run_json("train", job, "--out=run")
    images[1, 0, 0] ^= 1
    if file:
        change_one_byte(file, 300)
    save()
    assert "but the checkpoint was trained on" in refusal("train", job, "--resume=run")
    after = run_json("train", job, "--out=run")
    assert after["resumed_from_step"] == 0
    assert after["weights_sha256"] != before["weights_sha256"]


def test_the_cache_of_hashes_spares_reading_and_misses_no_change():
    file = write_arrays("data", 200_000)
    # Only what has been left alone for a while is remembered.
    time.sleep(2.1)
    job = write_job(
        "job.yaml", model=LINEAR, data={"path": "data"}, max_steps=1, eval={"max_batches": 1}
    )
    run("train", job, "--out=run")
    (cache,) = Path("cache/hashes").iterdir()
    assert cache.parent.stat().st_mode & 0o077 == 0
    saved = cache.read_bytes()
    cache.write_bytes(saved[:-1] + bytes([saved[-1] ^ 1]))
    assert "was trained on" in refusal("train", job, "--resume=run")
    cache.write_bytes(saved)
    run("train", job, "--resume=run")
    change_one_byte(file, 10_000_000)
    assert "was trained on" in refusal("train", job, "--resume=run")


def test_a_worker_with_another_copy_of_the_data_does_not_join(cluster):
    file = write_arrays("data")
    cluster.add("worker", "--data-root=data")
    run(
        "submit",
        write_job("job.yaml", data={"path": "data"}, workers={"min": 1, "max": 2}),
        *FOR_EVER,
    )
    gets_further("1", workers=1)
    shutil.copy(file, "copy.npy")
    change_one_byte(Path("copy.npy"), 300)
    Path("copy.npy").replace(file)
    cluster.add("worker", "--data-root=data")
    wait_until(lambda: "cannot take part: its data is" in run("logs", "1").stdout)
    gets_further("1", workers=1)


def test_a_job_in_mid_run_minds_new_contents_but_no_new_mode(cluster):
    file = write_arrays("data")
    cluster.add("worker", "--data-root=data")
    run("submit", job := write_job("job.yaml", data={"path": "data"}), *FOR_EVER)
    gets_further("1")
    file.chmod(0o600)
    file.touch()
    gets_further("1")
    assert_undisturbed_so_far("1", job)
    run("resume", "1")
    gets_further("1", state="RUNNING")
    before = file.stat()
    with file.open("r+b") as opened:
        opened.seek(300)
        opened.write(bytes(100))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert f"{file.absolute()}: has changed" in run_json("watch", "1", code=2, timeout=60)["error"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([], ["sync.compression=fp16"]),
        ([], ["sync.mode=async"]),
        ([], ["reproducible=false"]),
        (["sync.staleness=1"], ["sync.staleness=2"]),
        (["sync.compression=top_k"], ["sync.compression=top_k", "workers=2"]),
        (["early_stopping=1"], ["early_stopping=1", "eval.every_epochs=2"]),
    ],
    ids=str,
)
def test_whatever_changes_the_result_makes_another_job(first, second):
    job = write_job("job.yaml", model=LINEAR)
    run("train", job, "--out=run", *(f"--set={it}" for it in first))
    line = refusal("train", job, "--out=run", *(f"--set={it}" for it in second))
    assert f"a different job ({second[-1].partition('=')[0]}" in line


def test_a_staleness_does_not_override_the_mode():
    job = write_job("job.yaml", sync={"mode": "async", "staleness": 0})
    assert "sync.staleness: does not apply when sync.mode is async" in refusal("train", job)


def recorded(folder="run"):
    return yaml.safe_load(Path(folder, "job.yaml").read_text())


def test_an_unset_shard_size_cuts_the_batch_evenly_and_a_resume_keeps_its_own():
    job = write_job("job.yaml", model=LINEAR, epochs=1)
    Path(job).write_text(re.sub("shard_size.*\n", "", Path(job).read_text()))
    for batch, shard in {34: 17, 64: 32, 100: 25, 1025: 27}.items():
        run("train", job, f"--set=batch_size={batch}", f"--out={batch}")
        assert recorded(str(batch))["shard_size"] == shard
    run("train", job, "--set=shard_size=5", "--out=run")
    run("train", job, "--set=epochs=2", "--resume=run")
    assert recorded()["shard_size"] == 5


def test_an_empty_list_of_transforms_is_empty():
    for side, name in enumerate(["left", "right"]):
        Path("data", name).mkdir(parents=True)
        image = Image.new("RGB", (72, 72))
        image.paste("white", (36 * side, 0, 36 * side + 36, 72))
        for i in range(6):
            image.save(f"data/{name}/{i}.png")
    data = {"train_transforms": [], "eval_transforms": []}
    job = image_job("data", data, model={"layers": ["flatten", {"linear": 2}]})
    done = run("train", job, "--out=run")
    assert "transforms: normalize: {mean: [0.485" in done.stderr
    assert recorded()["data"].items() >= data.items()
    summary = run_json("train", "run/job.yaml")
    assert summary["eval"]["top1"] == 1
    assert result(summary) == result(run_json("train", job, "--out=run"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            ["data.synthetic.samples=2000000000", "data.balanced=true"],
            "data.balanced: is limited to",
        ),
        (
            ["data.synthetic.shape=[3,4096,4096]", "data.threads=256", "shard_size=8"],
            "data.threads: 256 would take",
        ),
    ],
    ids=["balanced", "threads"],
)
def test_a_loader_that_would_not_fit_is_refused(settings, words):
    model = {"layers": ["adaptive_avg_pool2d", "flatten", {"linear": 10}]}
    flags = [f"--set={it}" for it in settings]
    # AddressSanitizer reserves terabytes of address space.
    capped = () if "ASAN_OPTIONS" in os.environ else ("prlimit", f"--as={12 << 30}")
    assert (
        words
        in run(
            "train", write_job("job.yaml", model=model), *flags, code=2, timeout=60, via=capped
        ).stderr
    )
