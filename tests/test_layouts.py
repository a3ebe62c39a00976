"""Every file and row of a data set is used as its owner meant, is reported, or is refused."""

import io
import json
import os
import random
import re
import shutil
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.harness import random_split, refusal, result, run, run_json, write_job

NAMES = ["cat", "dog", "fox"]
ROWS = range(12)
EACH = {name: 4 for name in NAMES}


def encoded(number, kind="PNG"):
    """Its colour gives its class away."""
    file = io.BytesIO()
    Image.new("RGB", (4, 4), tuple(220 * (number % 3 == i) for i in range(3))).save(file, kind)
    return file.getvalue()


def write(files):
    """A number stands for an image of that class."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        content = encoded(content) if isinstance(content, int) else content
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def images(pattern):
    return {pattern.format(i=i, name=NAMES[i % 3], part=i % 2): i for i in ROWS}


def table(header, pattern, rows=ROWS):
    def row(i):
        hot = ",".join(str(int(i % 3 == k)) for k in range(3))
        return pattern.format(i=i, name=NAMES[i % 3], part=i % 2, hot=hot, late=i >= 9)

    return "\n".join([*filter(None, [header]), *map(row, rows)]) + "\n"


def shard(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, body in members:
            entry = tarfile.TarInfo(name)
            entry.size = len(body)
            archive.addfile(entry, io.BytesIO(body))
    return file.getvalue()


def samples(*extensions):
    """Members of a shard. Only a PNG file without a further extension shows the class."""
    bodies = {"cls": lambda i: b"%d" % (i % 3), "png": encoded, "ppm": lambda i: encoded(i, "PPM")}
    other = lambda _: encoded(0)  # noqa: E731
    return [(f"s{i}.{it}", bodies.get(it, other)(i)) for i in ROWS for it in extensions]


def job_on(path):
    model = {"layers": ["flatten", {"linear": 3}]}
    return write_job(
        "job.yaml", model=model, data={"path": path, "holdout": 0}, epochs=10, optimizer={"lr": 0.5}
    )


def found(path):
    """What `train` says of the data. It must learn it, which it cannot with a wrong label."""
    done = run("train", job_on(path), "--json", "--set=eval.every_epochs=10")
    assert json.loads(done.stdout)["eval"]["top1"] == 1
    counts = re.search(r"found (\d+) samples for training(?: and (\d+))?", done.stderr)
    classes = re.findall(
        r"(?:classes:|\),) (.+?) \((\d+)\)(?=,|$)", done.stderr.replace("),", "),),"), re.M
    )
    return {
        "classes": {name: int(count) for name, count in classes},
        "evaluated": int(counts[2] or 0),
        "left_out": sum(map(int, re.findall(r"left out (\d+) (?:further )?image", done.stderr))),
    }


JSON_ROW = '{{"file_name": "{i}.png", "label": "{name}"}}'
READ = {
    "hugging face": (
        images("d/train/{i}.png")
        | images("d/test/{i}.png")
        | {f"d/{split}/metadata.jsonl": table("", JSON_ROW) for split in ("train", "test")},
        EACH,
        12,
        0,
    ),
    "hugging face, one table": (
        images("d/data/train/{i}.png")
        | images("d/data/test/{i}.png")
        | {
            "d/metadata.csv": table(
                "file_name,label", "data/train/{i}.png,{name}\ndata/test/{i}.png,{name}"
            )
        },
        EACH,
        12,
        0,
    ),
    "parts": (
        images("d/part{part}/{i}.png")
        | {"d/metadata.csv": table("file_name,label", "part{part}/{i}.png,{name}")},
        EACH,
        0,
        0,
    ),
    "loose test set": (images("d/{name}/{i}.png") | images("d/test/{i}.png"), EACH, 0, 12),
    "kaggle, ids": (
        images("d/train_images/a{i}.png")
        | images("d/test_images/a{i}.png")
        | {
            "d/train.csv": table("id_code,diagnosis", "a{i},{name}"),
            "d/test.csv": table("id_code,width", "a{i},4"),
            "d/sample_submission.csv": table("id_code,diagnosis", "a{i},cat"),
        },
        EACH,
        0,
        12,
    ),
    "kaggle, doubled folders": (
        images("d/x/seg_train/seg_train/{name}/{i}.png")
        | images("d/x/seg_test/seg_test/{name}/{i}.png")
        | images("d/x/seg_pred/seg_pred/{i}.png"),
        EACH,
        12,
        12,
    ),
    "kaggle, masks in classes": (
        images("d/{name}/images/{i}.png") | dict.fromkeys(images("d/{name}/masks/{i}.png"), 0),
        EACH,
        0,
        12,
    ),
    "masks beside images": (
        images("d/{name}/{i}.png") | dict.fromkeys(images("d/{name}/{i}_mask.png"), 0),
        EACH,
        0,
        12,
    ),
    "fastai": (
        images("d/train/{i}.png")
        | {"d/labels.csv": table("name,label,is_valid", "{i},{name},{late}")},
        {name: 3 for name in NAMES},
        3,
        0,
    ),
    "roboflow": (
        images("d/train/{i}.png")
        | images("d/valid/{i}.png")
        | {
            f"d/{split}/_classes.csv": table("filename, cat, dog, fox", "{i}.png,{hot}")
            for split in ("train", "valid")
        },
        EACH,
        12,
        0,
    ),
    "splits in classes": (
        images("d/{name}/train/{i}.png") | images("d/{name}/val/{i}.png"),
        EACH,
        12,
        0,
    ),
    "classes that sound like splits": (
        {f"d/{['freight_train', 'test_tube', 'train'][i % 3]}/{i}.png": i for i in ROWS},
        {"freight_train": 4, "test_tube": 4, "train": 4},
        0,
        0,
    ),
    "valid and invalid": (
        {f"d/{['invalid', 'other', 'valid'][i % 3]}/{i}.png": i for i in ROWS},
        {"invalid": 4, "other": 4, "valid": 4},
        0,
        0,
    ),
    "other formats": (
        {
            f"d/{NAMES[i % 3]}/{i}.{kind.lower()}": encoded(i, kind)
            for i, kind in zip(ROWS, ["TIFF", "BMP", "GIF"] * 4, strict=True)
        },
        EACH,
        0,
        0,
    ),
    "two spellings": (
        {
            f"d/{['caf\u00e9', 'dog', 'fox', 'cafe\u0301', 'dog', '\uff46ox'][i % 6]}/{i}.png": i
            for i in ROWS
        },
        {"caf\u00e9": 4, "dog": 4, "fox": 4},
        0,
        0,
    ),
    "masks in a shard": (
        {"d/a.tar": shard(samples("cls", "mask.png", "png"))},
        dict.fromkeys("012", 4),
        0,
        12,
    ),
    "compressed shards": (
        {
            "d/train-0.tar.gz": shard(samples("png", "cls"), "w:gz"),
            "d/val-0.tar.xz": shard(samples("png", "cls"), "w:xz"),
        },
        dict.fromkeys("012", 4),
        12,
        0,
    ),
    "joined shards": ({"d/a.tar": shard(samples("png", "cls")) * 2}, dict.fromkeys("012", 8), 0, 0),
}


@pytest.mark.parametrize("layout", READ)
def test_a_layout_is_read_as_it_was_meant(layout):
    files, classes, evaluated, left_out = READ[layout]
    write(files)
    assert found("d") == {"classes": classes, "evaluated": evaluated, "left_out": left_out}


FLAT = images("d/{i}.png")
CLASSES = images("d/{name}/{i}.png")
REFUSED = {
    "NaN": (
        FLAT | {"d/a.csv": table("file,label", "{i}.png,{name}").replace("4.png,dog", "4.png,NaN")},
        'a.csv:6: "4.png" has no label',
    ),
    "ages": (
        FLAT | {"d/a.csv": table("file,age", "{i}.png,2{part}.5")},
        '"20.5", which are not whole numbers',
    ),
    "decimal commas": (
        FLAT | {"d/a.csv": table("file;age", "{i}.png;2{part},5")},
        "not whole numbers",
    ),
    "two rows": (
        FLAT | {"d/a.csv": table("file,label", "{i}.png,{name}\n{i}.png,owl")},
        "has several labels",
    ),
    "two cells": (
        FLAT | {"d/a.csv": table("file,label", "{i}.png,{name},owl")},
        'has "owl" after its label',
    ),
    "two ones": (
        FLAT | {"d/a.csv": table("file,a,b,c,d", "{i}.png,{hot},1")},
        'a.csv:2: "0.png" has several',
    ),
    "tags": (FLAT | {"d/a.csv": table("file,tags", "{i}.png,{name} owl")}, "lists of labels"),
    "a list": (
        FLAT | {"d/metadata.jsonl": table("", '{{"file_name": "{i}.png", "label": [1, {part}]}}')},
        "lists of labels",
    ),
    "a first row": (
        FLAT | {"d/a.csv": table("file,label\nlost,cat", "{i},{name}")},
        'a.csv:2: "lost" is not',
    ),
    "masks for labels": (
        FLAT | {"d/a.csv": table("image,mask", "{i}.png,{part}.png")},
        "as for segmentation",
    ),
    "pairs": (images("d/images/{i}.png") | images("d/masks/{i}.png"), "images/ beside masks/"),
    "no labels": (
        images("d/train/{i}.png") | images("d/test/{i}.png"),
        "no table of their labels",
    ),
    "a loose validation set": (CLASSES | images("d/val/{i}.png"), "if it is a class"),
    "train among classes": (
        images("d/train/{part}/{i}.png") | images("d/car/{part}/{i}.png"),
        "the training set or a class",
    ),
    "a table that disagrees": (
        CLASSES | {"d/guesses.csv": table("file,class", "{name}/{i}.png,{part}")},
        "otherwise than the folders",
    ),
    "tables in parts": (
        images("d/p{part}/{i}.png")
        | {"d/p0/metadata.csv": table("file,label", "{i}.png,{name}", ROWS[::2])},
        "gives several labels",
    ),
    "another format": (CLASSES | {"d/owl/0.heic": b"?"}, "owl/0.heic: is an image in a format"),
    "no extensions": (CLASSES | {"d/owl/0": 0}, "owl/0: is an image, but"),
    "another format in a shard": ({"d/a.tar": shard(samples("cls", "ppm"))}, "does not read (PPM)"),
    "two images in a shard": (
        {"d/a.tar": shard(samples("cls", "jpg", "png"))},
        "either could be",
    ),
    "no image in a shard": (
        {"d/a.tar": shard(samples("cls", "png")[:-1])},
        '"s11.cls" has no JPEG',
    ),
    "half a shard": ({"d/a.tar": shard(samples("cls", "png"))[:4096]}, "is cut short"),
}


@pytest.mark.parametrize("layout", REFUSED)
def test_what_would_be_misread_is_refused_with_the_cause(layout):
    files, words = REFUSED[layout]
    write(files)
    assert words in refusal("train", job_on("d"))


def test_a_file_that_a_manifest_repeats_is_held_out_whole():
    once = table("file,label", "{i}.png,{name}")
    write(images("d/{i}.png") | {"d/list.csv": once + table("", "./{i}.png,{name}")})
    said = run("train", job_on("d/list.csv"), "--set=data.holdout=0.5", "--set=epochs=1").stderr
    assert "12 samples for training and 6 for" in said and "left out 6 repeated rows" in said


def test_a_gap_in_a_manifests_first_row_does_not_drop_its_column():
    write({"d/a.png": 0, "d/b.png": 1, "d/tags.csv": "file,sea,sand\na.png,1,\nb.png,,1\n"})
    said = refusal("train", job_on("d/tags.csv"), "--set=task=multi_label")
    assert 'tags.csv:2: lacks one of its targets, "sand"' in said
    write({"d/dogs.csv": "file,breed,photographer\na.png,,ann\nb.png,pug,bob\n"})
    assert "several columns that could be the label" in refusal("train", job_on("d/dogs.csv"))


def draw_layout(draw, root):
    """Writes a data set with strays in it, and returns what should be found."""
    splits = [draw.choice(["train", "Training", "train_set"])]
    splits += draw.choice([[], ["val"], ["Valid", "test"], ["TEST"]])
    style = draw.choice(["folders", "tables", "one table", "split column"])
    if style in ("folders", "tables") and len(splits) == 1 and draw.random() < 0.5:
        splits = [""]
    root = Path(root, draw.choice(["", "wrapper"]))
    separator, bare = draw.choice(",;\t"), draw.random() < 0.4
    sizes, tables, strays = [], {}, 0
    for split in splits:
        labels = [0, 1, 2, *draw.choices(range(3), k=draw.randrange(1, 6))]
        sizes.append(Counter(NAMES[label] for label in labels))
        for i, label in enumerate(labels):
            kind = draw.choice(["png", "PNG", "bmp", "tiff", "gif"])
            inner = Path(NAMES[label] if style == "folders" else "", draw.choice(["", "a", "b/c"]))
            folder = "all" if style == "split column" else split
            file = Path(folder, inner, f"{split}{i}.{kind}")
            write({root / file: encoded(label, kind)})
            if style == "folders":
                continue
            name = file.relative_to(folder) if style == "tables" else file
            cells = [name.with_suffix("") if bare else name, NAMES[label]]
            cells += [split] * (style == "split column")
            place = Path(folder if style == "tables" else "", "metadata.csv")
            header = ["file_name", "label", "split"][: len(cells)]
            tables.setdefault(root / place, [header]).append(cells)
        for i in range(draw.randrange(3)):
            write({root / split / f"stray{i}.png": 0, root / split / "notes.txt": ""})
            strays += 1
    write(
        {
            file: "".join(separator.join(map(str, row)) + "\n" for row in rows)
            for file, rows in tables.items()
        }
    )
    evaluated, unused = (sum(size.total() for size in part) for part in (sizes[1:2], sizes[2:]))
    return {"classes": sizes[0], "evaluated": evaluated, "left_out": strays + unused}


def test_each_image_of_a_drawn_layout_is_trained_evaluated_or_reported():
    first = int(os.environ.get("SEED", "0"))
    for seed in range(first, first + int(os.environ.get("LAYOUTS", "15"))):
        expected = draw_layout(random.Random(seed), f"d{seed}")
        seen = found(f"d{seed}")
        assert seen == expected, seed
        files = [it for it in Path(f"d{seed}").rglob("*.*") if it.suffix not in (".csv", ".txt")]
        assert len(files) == sum(seen["classes"].values()) + seen["evaluated"] + seen["left_out"]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_trains_as_its_folder_does_and_follows_a_change(kind):
    write(images("set/caf\u00e9/train/{name}/{i}.png"))
    for _ in range(2):
        archive = shutil.make_archive("packed", kind, "set")
        assert result(run_json("train", job_on(archive))) == result(
            run_json("train", job_on("set"))
        )
        write({"set/caf\u00e9/train/cat/new.png": 0})
    assert len(list(Path("cache/unpacked").rglob("0.png"))) == 1


def test_no_name_leads_out_of_an_archive():
    with zipfile.ZipFile("bad.zip", "w") as archive:
        archive.writestr("../../../../../escaped.png", encoded(0))
    assert "lies outside it" in refusal("train", job_on("bad.zip"))
    assert not list(Path().rglob("escaped.png"))


def test_arrays_read_alike_in_each_usual_spelling():
    (x, y), (x_val, y_val) = random_split(30), random_split(7, seed=1)

    def trained(path):
        return result(run_json("train", write_job("job.yaml", data={"path": path})))

    def folder(name, **arrays):
        Path(name).mkdir()
        for key, array in arrays.items():
            np.save(f"{name}/{key}.npy", array)
        return name

    expected = trained(folder("plain", x_train=x, y_train=y, x_val=x_val, y_val=y_val))
    assert expected[2]["samples"] == 7
    hot = np.eye(10)
    other = folder("other", TrainX=x, train_y=hot[y], X_valid=x_val, y_valid=y_val, x_test=x)
    np.savez_compressed(
        "one.npz", train_images=x, train_labels=y[:, None], dev_images=x_val, dev_labels=y_val
    )
    Path("two").mkdir()
    np.savez("two/train.npz", x=x, y=y)
    np.savez("two/test.npz", x=x_val, y=y_val)
    assert trained(other) == trained("one.npz") == trained("two") == expected

    np.savez("unnamed.npz", x, y)
    assert "unnamed.npz: has arr_0.npy, arr_1.npy" in refusal("train", job_on("unnamed.npz"))


@pytest.mark.parametrize("name", [b"caf\xe9", b"a\tb"])
def test_a_run_evaluates_on_its_own_oddly_named_class(name):
    write({f"d/{[os.fsdecode(name), 'dog', 'fox'][i % 3]}/{i}.png": i for i in ROWS})
    run("train", job_on("d"), "--out=run")
    report = run_json("evaluate", "run")
    assert (report["eval"]["top1"], report["classes"][0]["class"]) == (1, name.decode("latin-1"))
