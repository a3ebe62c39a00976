"""The ways in which images and their labels are laid out."""

import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.harness import ROOT, in_ci, refusal, result, run, run_json
from tests.images import COLOURS, SMALL_MODEL, image, image_job, write_classes, write_shard


@pytest.fixture
def splits():
    return {"train": write_classes("data/train"), "val": write_classes("data/val", 3, first=100)}


def trained(path, *flags, **data):
    return result(run_json("train", image_job(path, data), *flags))


def test_every_layout_of_the_same_images_trains_alike(splits):
    expected = trained("data")
    assert expected[2]["samples"] == 9
    assert trained("data/train", eval_path="data/val") == expected

    Path("shards").mkdir()
    write_shard("shards/train-000.tar", splits["train"][:10], format=tarfile.GNU_FORMAT)
    write_shard("shards/train-001.tar", splits["train"][10:], format=tarfile.PAX_FORMAT)
    write_shard("shards/val-000.tar", splits["val"], format=tarfile.USTAR_FORMAT)
    assert trained("shards") == expected

    rows = [f"{file},{name},{split}" for split in splits for file, name in splits[split]]
    Path("list.csv").write_text("\n".join(["file,label,split", *rows]))
    assert trained("list.csv") == expected
    assert trained("data/train", eval_path="list.csv") == expected

    for split, written in splits.items():
        Path(f"flat/{split}_images").mkdir(parents=True)
        names = [f"{split}_images/{name}{file.name}" for file, name in written]
        for (file, _), name in zip(written, names, strict=True):
            shutil.copy(file, Path("flat", name))
        rows = [f"{file},{name}" for file, (_, name) in zip(names, written, strict=True)]
        Path(f"flat/{split}.csv").write_text("\n".join(["file,label", *rows]))
    assert trained("flat") == expected

    Path("data/train/.cache").mkdir()
    for stray in (".DS_Store", "red/._000.png", "red/Thumbs.db", "notes.txt"):
        Path("data/train", stray).write_text("not an image")
    Path("data/train/red/001.png").rename("data/train/red/001.PNG")
    Path("data/train/red/002.png").rename("data/train/red/002.jpg")
    Path("data/val").rename("data/Validation")
    assert trained("data") == expected


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("Label;File\r\n", '"{1}";"{0}"\r\n', "utf-8-sig"),
        ("My images\n\nPATH\tCLASS\tNOTE\n", "{0}\t{1}\tseen\n\n", "utf-16"),
        ("", "{0} {1}\n", "utf-8"),
        (",image,kind\n", "7, {0}, {1},,\r", "cp1252"),
    ],
)
def test_a_list_reads_alike_however_it_was_saved(head, row, encoding):
    written = write_classes("data")
    Path("list.csv").write_bytes(
        (head + "".join(row.format(*it) for it in written)).encode(encoding)
    )
    assert trained("list.csv") == trained("data")


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("data/red/lost.png,red", "lost.png"),
        ("data/red/cafe\u0301.png,red", "its accents may be encoded in another way"),
        ("data/red/000.png,", "has no label"),
        ("notes.txt,red", "is not the name of a JPEG"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, words):
    write_classes("data", 1)
    Path("list.csv").write_text(f"file,label\ndata/blue/000.png,blue\n\n{row}\n")
    line = refusal("train", image_job("list.csv"))
    assert "list.csv:4" in line
    assert words in line


def test_two_spellings_of_a_label_are_pointed_out():
    rows = [f"{file},{name}" for file, name in write_classes("data", 3, ["green", "red"])]
    Path("list.csv").write_text("\n".join(rows).replace(",red", ",Red", 1))
    assert '"Red" and "red" are taken as two classes' in run("train", image_job("list.csv")).stderr


def test_a_holdout_follows_its_own_seed_and_has_every_class():
    write_classes("data", 10)
    job = image_job("data", {"holdout": 0.3})

    run("train", job, "--set=max_steps=1", "--out=run")

    def held(*flags):
        report = run_json("evaluate", job, "--set=model.weights=run/model.safetensors", *flags)
        assert [one["samples"] for one in report["classes"]] == [3, 3, 3]
        return report["eval"]["loss"]

    assert held() == held() != held("--set=data.holdout_seed=1")
    summary = run_json("train", job, "--set=batch_size=1", "--set=epochs=1")
    assert (summary["steps"], summary["eval"]["samples"]) == (21, 9)


def test_classes_follow_the_training_set(splits):
    shutil.rmtree("data/val/blue")
    summary = run_json("train", image_job("data", epochs=15))
    assert (summary["eval"]["samples"], summary["eval"]["top1"]) == (6, 1)
    Path("data/val/red").rename("data/val/rad")
    assert "which the training set does not" in refusal("train", "job.yaml")


def test_a_label_outside_the_models_range_names_its_image(splits):
    model = {"layers": [*SMALL_MODEL["layers"][:-1], {"linear": 2}]}
    line = refusal("train", image_job("data", model=model))
    assert "red/000.png has the label 2, outside the model's range of 0 to 1" in line
    assert 'that is "red", and the data\'s classes are ' in line


@pytest.mark.parametrize(
    "kind", in_ci(["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"], "JPEG", "PNG")
)
def test_a_corrupt_image_is_named_or_skipped(splits, kind):
    whole = io.BytesIO()
    image().save(whole, kind)
    broken = Path("data/train/green/003.png")
    broken.write_bytes(whole.getvalue()[:-40])
    assert "green/003.png" in run("train", image_job("data"), code=2).stderr

    summary = run_json("train", image_job("data", {"skip_corrupt": True}), "--workers", 2)
    assert summary["skipped_images"] == 1
    shutil.copy("data/train/green/004.png", broken)
    assert result(summary) == trained("data")


def test_an_image_beyond_the_limit_is_refused_from_its_header(splits):
    Image.new("1", (12000, 12000)).save("data/train/red/000.png")
    done = run("train", image_job("data", {"transforms": [{"resize": [12, 12]}]}), code=2)
    assert "red/000.png" in done.stderr
    assert "limit" in done.stderr


def test_photographs_get_the_usual_transforms():
    write_classes("data", 2, size=(300, 200), extension="jpg")
    run("train", image_job("data", epochs=1), "--out", "run")
    recorded = Path("run/job.yaml").read_text()
    for words in ("random_resized_crop", "random_horizontal_flip", "256", "center_crop", "0.485"):
        assert words in recorded


@pytest.mark.parametrize(
    ("names", "coarse"),
    [(("data_batch_1.bin", "test_batch.bin"), b""), (("train.bin", "test.bin"), b"\7")],
)
def test_cifar_files_train_like_the_same_images(names, coarse):
    Path("cifar").mkdir()
    for name, split, first in zip(names, ("train", "val"), (0, 100), strict=True):
        records = [
            coarse
            + bytes([list(COLOURS).index(label)])
            + np.asarray(Image.open(file)).transpose(2, 0, 1).tobytes()
            for file, label in write_classes(f"data/{split}", 4, first=first, size=(32, 32))
        ]
        Path("cifar", name).write_bytes(b"".join(records))
    assert trained("cifar") == trained("data")
    Path("cifar", names[0]).write_bytes(records[0][:-1])
    assert f"{names[0]}: is not whole records" in refusal("train", image_job("cifar"))


@pytest.mark.full
def test_the_cifar_example_learns_real_images(real_data):
    real_data("cifar10")
    job = ROOT / "examples/cifar10_resnet.yaml"
    run("train", job, "--set=epochs=1", "--set=optimizer.lr=0.02", "--set=device=cpu", "--out=run")
    report = run_json("evaluate", "run")
    assert report["classes"][0]["class"] == "airplane"
    assert report["eval"]["top1"] > 0.2


def test_what_is_no_data_set_is_refused_with_what_would_be():
    Path("empty").mkdir()
    assert "no table of their labels, no tar shards" in refusal("train", image_job("empty"))
    written = write_classes("one", names=["red"])
    assert "holds only the class" in refusal("train", image_job("one"))
    write_shard("cut.tar", written)
    Path("cut.tar").write_bytes(Path("cut.tar").read_bytes()[:7000])
    assert "cut.tar: is cut short" in refusal("train", image_job("cut.tar"))
