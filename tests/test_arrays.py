"""Data in NumPy's files."""

from pathlib import Path

import numpy as np
import pytest

from tests.harness import random_split, refusal, result, run_json, write_idx, write_job

IMAGES, LABELS = random_split(40)


def job_on(folder, **arrays):
    Path(folder).mkdir()
    for name, array in arrays.items():
        np.save(f"{folder}/{name}.npy", array)
    return write_job("job.yaml", data={"path": folder}, batch_size=16)


def test_every_layout_and_type_trains_as_the_same_idx_files_do():
    idx = write_job("idx.yaml", data={"path": write_idx("idx", (IMAGES, LABELS))}, batch_size=16)
    expected = result(run_json("train", idx))
    pixels = IMAGES.astype(np.uint8)
    for name, x, y in [
        ("grey", pixels, LABELS.astype(np.uint8)),
        ("first", pixels[:, None] / np.float32(255), LABELS[:, None].astype(float)),
        ("last", pixels[..., None], LABELS),
    ]:
        job = job_on(name, X_train=x, y_train=y, x_test=x, y_test=y)
        assert result(run_json("train", job)) == expected


def test_channels_may_be_first_or_last_and_some_samples_are_held_out():
    colour = np.random.default_rng(0).random((40, 3, 10, 12), np.float32)
    first = run_json("train", job_on("first", x_train=colour, y_train=LABELS))
    last = job_on("last", x_train=colour.transpose(0, 2, 3, 1).copy(), y_train=LABELS)
    assert result(run_json("train", last)) == result(first)
    assert first["eval"]["samples"] == 4


def test_a_target_column_is_refused_for_arrays_and_named_data():
    arrays = job_on("data", x_train=IMAGES.astype(np.uint8), y_train=LABELS)
    for job in (arrays, write_job("named.yaml", data={"dataset": "mnist"})):
        assert "data.target: names a column" in refusal("train", job, "--set=data.target=y")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"y_train": LABELS[1:]},
            "y_train.npy: is [39], but needs one class number for each of 40",
        ),
        ({"y_train": np.eye(10)[LABELS] + np.eye(10)[0]}, "y_train.npy"),
        ({"y_train": LABELS - 0.5}, "which is not a class index"),
        ({"y_train": LABELS.astype(str)}, "not little-endian integers or floats"),
        ({"x_train": np.asfortranarray(IMAGES)}, "Fortran"),
        ({"x_train": IMAGES[:0]}, "holds no samples"),
        ({"x_train": LABELS}, "needs 2, 3 or 4 axes"),
        ({"x_val": IMAGES}, "has x_val.npy, but no labels for it"),
        (
            {"x_val": IMAGES.astype(np.uint8), "y_val": LABELS},
            "x_val.npy would be on another scale",
        ),
    ],
)
def test_a_wrong_array_is_named(changes, words):
    assert words in refusal(
        "train", job_on("data", **{"x_train": IMAGES, "y_train": LABELS} | changes)
    )


def test_a_truncated_array_is_named():
    job, file = job_on("data", x_train=IMAGES, y_train=LABELS), Path("data/x_train.npy")
    file.write_bytes(file.read_bytes()[:-1])
    assert "x_train.npy: is truncated" in refusal("train", job)
