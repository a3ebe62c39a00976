"""Parquet files of images, as Hugging Face's `datasets` writes them."""

import json
import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Value
from torch import nn

import lockstep
from tests.harness import refusal, result, run, run_json
from tests.images import COLOURS, image_job, write_classes

NAMES = list(COLOURS)


def publish(path, written, image="image", **columns):
    """Each column is its feature and its cells. By default there is the usual label."""
    columns = columns or {"label": (ClassLabel(names=NAMES), [name for _, name in written])}
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file, _ in written]
    columns = {image: (datasets.Image(), cells)} | columns
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_dict(
        {name: cells for name, (_, cells) in columns.items()},
        datasets.Features({name: feature for name, (feature, _) in columns.items()}),
    ).to_parquet(path, batch_size=5)
    return path


def secret(written):
    return {"label": (ClassLabel(names=NAMES), [-1] * len(written))}


@pytest.fixture
def photos():
    """The same images as folders, and as a repository."""
    train, val = write_classes("photos/train"), write_classes("photos/val", 2, first=8)
    publish("repo/data/train-00000-of-00002.parquet", train[:11])
    publish("repo/data/train-00001-of-00002.parquet", train[11:])
    publish("repo/data/validation-00000-of-00001.parquet", val)
    publish("repo/data/test-00000-of-00001.parquet", val, **secret(val))
    Path("repo/README.md").write_text("# Colours\n")
    shutil.copy(train[0][0], "repo/teaser.png")
    return train, val


def trained(path, data=None, **changes):
    return result(run_json("train", image_job(path, data, **changes)))


def classes_of(folder):
    return json.loads(Path(folder, "inputs.json").read_text())["classes"]


def test_they_train_as_the_same_images_in_folders_do(photos):
    train, val = photos
    wanted = trained("photos")
    done = run("train", image_job("repo"), "--json")
    assert result(json.loads(done.stdout)) == wanted
    assert "3 classes: blue (8), green (8), red (8)" in done.stderr
    assert "train-00000-of-00002.parquet and 1 other file" in done.stderr
    assert "left out 1 Parquet file, such as data/test-00000-of-00001.parquet" in done.stderr
    publish("converted/default/train/0000.parquet", train)
    publish("converted/default/test/0000.parquet", val)
    assert trained("converted") == wanted
    for name, written in (("a.parquet", train), ("b.parquet", val)):
        files, names = zip(*written, strict=True)
        pq.write_table(pa.table({"png": [it.read_bytes() for it in files], "colour": names}), name)
    assert trained("a.parquet", {"eval_path": "b.parquet"}) == wanted


def test_what_has_no_label_is_left_out(photos):
    train, val = photos
    labels = [name for _, name in train] + [-1, None]
    publish(
        "set/train-00000-of-00003.parquet", train + val[:2], label=(ClassLabel(names=NAMES), labels)
    )
    publish("set/test-00000-of-00001.parquet", val, **secret(val))
    done = run("train", image_job("set"), "--json")
    assert result(json.loads(done.stdout)) == trained("photos/train")
    for note in (
        "left out 2 of 26 rows, which lack a label or an image; the first is row 25 of train-",
        "left out the split of test-00000-of-00001.parquet, since it has no labels",
        "has only 1 of its 3 files",
        "images are held out",
    ):
        assert note in done.stderr


def test_classes_keep_the_order_of_the_file_and_a_column_can_be_chosen(photos):
    train, _ = photos
    names = [name for _, name in train]
    publish(
        "set.parquet",
        train,
        "img",
        fine_label=(ClassLabel(names=["red", "blue", "green"]), names),
        coarse_label=(
            ClassLabel(names=["cold", "warm", "other"]),
            [int(it == "red") for it in names],
        ),
    )
    job = image_job("set.parquet", epochs=6)
    assert 'name the column to learn, of "fine_label", "coarse_label"' in refusal("train", job)
    run("train", job, "--set=data.target=coarse_label", "--out=coarse")
    assert classes_of("coarse") == ["cold", "warm", "other"]
    run("train", job, "--set=data.target=fine_label", "--out=fine")
    assert classes_of("fine") == ["red", "blue", "green"]
    # Other data is matched to them by name.
    for other in (["data.path=photos/val"], ["data.path=repo", "data.target=label"]):
        scores = run_json("evaluate", "fine", *(f"--set={it}" for it in other))["eval"]
        assert (scores["samples"], scores["top1"]) == (6, 1)


def test_numbers_and_several_classes_train_as_from_a_table_of_labels(photos):
    train, _ = photos
    levels = [[COLOURS[name][i] / 8 for _, name in train] for i in range(3)]
    tags = [
        [it for it in NAMES if it != name and index % 5] for index, (_, name) in enumerate(train)
    ]
    columns = {name: (Value("float32"), it) for name, it in zip("rgb", levels, strict=True)}
    columns |= {it: (Value("bool"), [it in own for own in tags]) for it in NAMES}
    columns["tags"] = datasets.Sequence(ClassLabel(names=NAMES)), tags
    publish("set.parquet", train, **columns)
    rows = (
        {"file": str(file)} | {name: cells[index] for name, (_, cells) in columns.items()}
        for index, (file, _) in enumerate(train)
    )
    Path("list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    numbers = {"target": list("rgb")}
    wanted = trained("list.jsonl", numbers, task="regression")
    assert trained("set.parquet", numbers, task="regression") == wanted
    wanted = trained("list.jsonl", {"target": NAMES}, task="multi_label")
    for target in ("tags", NAMES):
        assert trained("set.parquet", {"target": target}, task="multi_label") == wanted


def test_a_run_is_resumed_verified_and_evaluated_without_the_cache(photos):
    whole = run_json("train", image_job("repo"))
    run("train", "job.yaml", "--set=epochs=1", "--out=run")
    shutil.rmtree("cache")
    assert result(run_json("train", "job.yaml", "--resume=run", "--out=run")) == result(whole)
    shutil.rmtree("cache")
    run("verify", "run")
    shutil.rmtree("cache")
    assert run_json("evaluate", "run")["eval"] == whole["eval"]
    publish("repo/data/train-00001-of-00002.parquet", photos[0][11:][::-1])
    assert "data.path" in refusal("train", "job.yaml", "--resume=run", "--out=other")


def test_workers_need_neither_the_files_nor_python(photos, cluster):
    wanted = trained("photos")
    run("submit", image_job("repo"))
    shutil.rmtree("repo")
    shutil.rmtree("cache/pictures")
    cluster.add("worker", via=["env", "LOCKSTEP_PYTHON=/nonexistent"])
    assert result(run_json("watch", "1")) == wanted


def test_fit_takes_them(photos, fit):
    def weights(path):
        module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, 3))
        for it in module.parameters():
            nn.init.zeros_(it)
        lockstep.fit(module, path, batch_size=12, out=f"run-{path}")
        return module[1].weight

    assert weights("repo").equal(weights("photos"))
    assert classes_of("run-repo") == NAMES


def test_images_beside_a_parquet_file_need_no_python(photos, monkeypatch):
    pq.write_table(pa.table({"embedding": [1.0]}), "photos/train.parquet")
    monkeypatch.setenv("LOCKSTEP_PYTHON", "/nonexistent")
    run("train", image_job("photos"), "--dry-run")
    assert "pip install pyarrow" in refusal("train", image_job("repo"))


def test_a_corrupt_image_is_named_by_its_file_and_row(photos):
    train, _ = photos
    train[2][0].write_bytes(b"\x89PNG and no more")
    job = image_job(publish("set.parquet", train), {"holdout": 0})
    assert "set.parquet:3" in run("train", job, code=[1, 2]).stderr


def test_files_that_do_not_fit_are_refused(photos):
    train, val = photos
    png = train[0][0].read_bytes()

    def table(**columns):
        pq.write_table(pa.table(columns), "x.parquet")
        return "x.parquet"

    def refused(path, data=None, **changes):
        return refusal("train", image_job(path, data, **changes))

    assert 'has no images in its columns, "a", "b"' in refused(table(a=[1], b=[b"text"]))
    assert 'column of images, of "a", "b"' in refused(table(a=[png], b=[png], label=[1]))
    assert '"label" holds int64, and not image' in refused("x.parquet", {"image": "label"})
    assert 'has no column "c" for data.image' in refused("x.parquet", {"image": "c"})
    assert "has no column of labels" in refused(table(image=[png]))
    assert "holds lists, which only" in refused(table(image=[png], label=[[0, 1, 0]]))
    assert "has a list of 0 and 1" in refused("x.parquet", task="multi_label")
    assert "as captions" in refused(table(image=[png] * 30, text=[f"n{i}" for i in range(30)]))
    described = {"info": {"features": {"y": {"_type": "ClassLabel", "names": ["a", "b"]}}}}
    beyond = pa.table({"image": [png], "y": [2]}, metadata={"huggingface": json.dumps(described)})
    pq.write_table(beyond, "x.parquet")
    assert 'row 1: the column "y" has the class 2, but names only 2' in refused("x.parquet")
    cells = [{"bytes": png, "path": "a.png"}, {"bytes": None, "path": "b.png"}]
    assert 'row 2: the column "image" has only the name' in refused(table(image=cells, y=[0, 1]))
    assert "no row has both" in refused("repo/data/test-00000-of-00001.parquet")
    assert "data.eval_path must be Parquet too" in refused("repo", {"eval_path": "photos/val"})
    assert "only if data.path is Parquet" in refused("photos", {"eval_path": "repo/data"})
    assert "segmentation does not read" in refused("repo", task="segmentation", model="unet")
    assert "data.decimal: goes only with a table" in refused("repo", {"decimal": "comma"})
    assert "data.ignore: goes only with a table" in refused("repo", {"ignore": "label"})

    shard = Path("repo/data/train-00001-of-00002.parquet")
    shard.write_bytes(shard.read_bytes()[:-100])
    assert f"{shard}: cannot be read as Parquet" in refused("repo")
    shard.write_text("version https://git-lfs.example/spec/v1\noid sha256:0\nsize 1\n")
    assert f"{shard}: is a pointer of Git LFS" in refused("repo")
    publish("repo/small/train-00000-of-00001.parquet", val)
    assert "has Parquet files in data, small; give the folder" in refused("repo")
    assert not list(Path("cache/pictures").glob("partial-*"))


def test_a_damaged_copy_is_reported(photos):
    run("train", image_job("repo"), "--dry-run")
    (copy,) = Path("cache/pictures").glob("*/train.bin")
    copy.write_bytes(copy.read_bytes()[:-1])
    assert "is damaged; delete it" in refusal("train", "job.yaml")
