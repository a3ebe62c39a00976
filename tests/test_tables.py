"""Tables of features, as spreadsheets and pandas save them."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from lockstep._table import parse
from tests.arrays import runtime_output
from tests.harness import ROOT, refusal, result, run, run_json, write_job
from tests.images import write_classes


def houses(count=60):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Area": random.integers(300, 30000, count) / 8,
            "rooms": random.integers(1, 6, count),
            "town": random.choice(["Åby", "New Ross", 'a "b", c'], count),
            "sold": pd.Timestamp("2020-01-13") + pd.to_timedelta(np.arange(count) * 11, "D"),
            "garden": random.random(count) > 0.5,
        }
    )
    frame["price"] = 1e6 + 50 * frame["Area"] + 2e4 * frame["garden"]
    return frame.assign(rooms=frame["rooms"].mask(frame.index % 7 == 3))


def table_job(path="houses.csv", data=None, **changes):
    settings = {
        "task": "regression",
        "model": {"arch": "mlp", "widths": [16]},
        "data": {"path": path, "target": "price"} | (data or {}),
        "optimizer": {"kind": "adam", "lr": 0.02},
        "batch_size": 18,
        "shard_size": 5,
    }
    return write_job("job.yaml", **settings | changes)


def save(frame, path="houses.csv", above="", **options):
    text = above + frame.to_csv(**{"index": False} | options)
    Path(path).write_text(text, options.get("encoding", "utf-8"))
    return path


def test_ids_that_match_some_images_nearby_do_not_make_a_manifest():
    frame = houses(8)
    job = table_job(save(pd.concat([pd.Series(range(8), name="id"), frame], axis=1)))
    alone = result(run_json("train", job))
    for file, _ in write_classes(".", 8, ["red"]):
        file.rename(file.with_stem(str(int(file.stem))))
    assert result(run_json("train", job)) == alone


def test_the_same_table_gives_the_same_bits_in_each_form():
    frame = houses()
    clean = result(run_json("train", table_job(save(frame))))
    frame.iloc[:, ::-1].to_parquet("a.parquet")
    frame.set_index(frame.index * 3 + 1).astype({"town": "category"}).to_parquet("b.parquet")
    frame.to_json("c.jsonl", orient="records", lines=True, date_format="iso")
    frame.to_json("d.json", orient="records", date_format="epoch", date_unit="ms")
    frame.to_csv("e.csv.gz")
    pretty = frame.assign(
        Area=frame["Area"].map("{:,.3f}".format),
        price=frame["price"].map("${:,.2f}".format),
        town=frame["town"].str.upper(),
    )
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "utf-8-sig"}
    for path in (
        *("a.parquet", "b.parquet", "c.jsonl", "d.json", "e.csv.gz"),
        save(
            frame, "f.csv", "Houses;;;;;\r\nsold in;2020\r\n\r\n", lineterminator="\r\n", **german
        ),
        save(frame, "g.txt", sep="\t", na_rep="#N/A", date_format="%m/%d/%Y", encoding="utf-16"),
        save(pretty.rename(columns=str.upper), "h.csv", date_format="%d %b %Y", na_rep="NA"),
    ):
        assert result(run_json("train", table_job(path))) == clean, path
    in_order = frame[sorted(frame, key=str.lower)]
    assert (
        result(run_json("train", table_job(save(in_order, header=False), {"target": 2}))) == clean
    )


def encoded(frame, inputs):
    """As the manual says to do it from inputs.json."""
    parts = []
    for column in inputs["features"]:
        cells = frame[column["name"]]
        if column["kind"] == "category":
            parts += [cells.map(str).str.casefold() == it for it in column["categories"]]
            continue
        if column["kind"] == "date":
            cells = cells.dt.as_unit("ms").astype("int64")
        parts.append(((cells - column["mean"]) / column["std"]).fillna(0))
        parts += [cells.isna()] * column["has_gaps"]
    return np.stack(parts, 1).astype(np.float32)


def test_a_run_remembers_what_the_training_rows_showed():
    frame = houses()
    train, other = frame[:45], frame[45:].assign(Area=frame["Area"] * 1.1)
    other.loc[50, "town"] = "Elsewhere"
    job = table_job(save(train), {"eval_path": save(other, "other.csv")}, epochs=30)
    done = run("train", job, "--out=run", "--json")
    assert 'column "rooms": numbers with a mean of' in done.stderr
    summary = json.loads(done.stdout)
    assert result(run_json("train", job, "--workers=3")) == result(summary)
    inputs = json.loads(Path("run/inputs.json").read_text())
    for column in (*inputs["features"][:3], *inputs["targets"]):
        cells = train[column["name"]]
        assert (column["mean"], column["std"]) == pytest.approx((cells.mean(), cells.std(ddof=0)))

    # None of the training data is needed any more, and the columns may come in any order.
    Path("houses.csv").unlink()
    assert run_json("evaluate", "run", "--set=data.path=other.csv")["eval"] == summary["eval"]
    other.drop(columns="price").iloc[:, ::-1].to_parquet("new.parquet")
    done = run("predict", "run", "new.parquet", "--json")
    assert 'in 1 row the column "town" has a category' in done.stderr
    answers = json.loads(done.stdout)
    assert answers[0]["file"].endswith("new.parquet:1")
    values = [it["value"] for it in answers]
    assert summary["eval"]["r2"] == pytest.approx(metrics.r2_score(other["price"], values))
    assert summary["eval"]["r2"] > 0.7
    run("export", "run", "--onnx=model.onnx")
    assert runtime_output("model.onnx", encoded(other, inputs))[:, 0] == pytest.approx(values)
    lacking = save(other.drop(columns="town"), "lacking.csv")
    assert 'lacks the column "town"' in refusal("predict", "run", lacking)


def test_held_out_rows_have_no_part_in_the_encoding():
    frame = pd.DataFrame({"x": 2.0 ** np.arange(20), "price": np.arange(20) % 3})
    run("train", table_job(save(frame), {"holdout": 0.05}), "--out=run")
    total = 19 * json.loads(Path("run/inputs.json").read_text())["features"][0]["mean"]
    assert round(frame["x"].sum() - total) in set(frame["x"])

    save(frame[::-1])
    assert "data.path: has changed since the run" in refusal("evaluate", "run")
    assert run_json("evaluate", "run", "--set=data.holdout=0")["eval"]["samples"] == 20


def test_a_later_file_is_read_as_the_training_file_was():
    head = "km;sold;used;new;price\n"
    rows = "12.500;1/13/2026;true;true;8.999,50\n900;3/4/2026;false;false;7.000\n"
    Path("cars.csv").write_text(head + 2 * rows + "1.000;5/6/2026;unknown;true;500\n")
    Path("doubt.csv").write_text(head + "12.500;3/4/2026;true;true;9.000\n")
    Path("clear.csv").write_text(head + "12500;2026-03-04;true;1;9000\n")
    job = table_job("cars.csv", {"eval_path": "doubt.csv", "categorical": ["used", "new"]})
    summary = run_json("train", job, "--out=run")
    for path in ("doubt.csv", "clear.csv"):
        done = run(
            "evaluate", "run", f"--set=data.path={path}", "--set=data.eval_path=null", "--json"
        )
        assert json.loads(done.stdout)["eval"] == summary["eval"]
        assert "has not learnt" not in done.stderr

    # Inputs that lack the notation are still those of the folder's weights.
    inputs = json.loads(Path("run/inputs.json").read_text())
    for column in inputs["features"] + inputs["targets"]:
        del column["decimal"]
    Path("run/inputs.json").write_text(json.dumps(inputs))
    assert (
        "inputs differ"
        not in run("train", job, "--resume=run", "--out=run", "--set=epochs=2").stderr
    )


def parsed(files, task="regression", **settings):
    """The manifest of a table with the target y, and the columns of its last file."""
    for name, text in files.items():
        Path(name).write_text(text)
    splits = dict(zip(("train", "eval"), files, strict=False))
    settings = parse.Settings(task, ["y"], [], [], [], "", None, True, None, [], **settings)
    parse.Parser(settings, lambda _: None).write(splits, Path())
    manifest, last = json.loads(Path("table.json").read_text()), list(splits)[-1]
    return manifest, np.fromfile(f"{last}.bin").reshape(-1, manifest[last]["rows"])[1:]


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        ("b.csv", "x;y\n12.500;1\n", 12500),
        ("b.csv", "x;y\n12.500;1.5\n", 12.5),
        ("b.jsonl", '{"x": "12.500", "y": 1.5}\n', 12500),
        ("b.jsonl", '{"x": 12.125, "y": 1}\n', 12.125),
        ("b.json", '[{"x": 12.125, "y": 1}]', 12.125),
    ],
)
def test_the_training_files_decimal_mark_settles_only_a_doubt(name, text, wanted):
    assert parsed({"a.csv": "x;y\n1;2,5\n3;4\n", name: text})[1][0] == [wanted]


def test_true_and_false_keep_their_names_beside_other_categories():
    manifest, _ = parsed({"a.csv": "x,y\ntrue,1\nno idea,2\nmaybe,3\n", "b.csv": "x,y\nTRUE,1\n"})
    assert manifest["eval"]["features"][0]["categories"] == ["true"]


@pytest.mark.parametrize(
    ("labels", "resumed", "classes"),
    [
        ("0 1 NA ?", None, "0 1"),
        ("FALSE TRUE NA", None, "FALSE TRUE"),
        ("EU NA SA", None, "EU NA SA"),
        ("+ -", None, "+ -"),
        ("0 1 NA", ["0", "1", "NA"], "0 1 NA"),
    ],
)
def test_a_marker_is_a_class_only_among_names(labels, resumed, classes):
    text = "x,y\n" + "".join(f"5,{it}\n" for it in labels.split())
    manifest, _ = parsed({"a.csv": text, "b.csv": text}, "classification", resumed=resumed)
    assert manifest["classes"] == classes.split()
    assert manifest["eval"]["rows"] == len(classes.split())
    assert ("counts as a class" in manifest["notes"][0]) == (labels == classes)


def test_a_table_is_classified_on_a_cluster_and_a_cell_stays_text(cluster):
    cluster.add("worker")
    frame = houses().assign(kind=lambda it: np.where(it["garden"], "=Villa", "flat"))
    job = table_job(save(frame), {"target": "kind"}, task="classification", epochs=15)
    run("submit", job, "--set=metrics=[auc]")
    assert run_json("watch", "1")["eval"]["auc"] == 1
    run("fetch", "1", "--out=run")
    assert [it["class"] for it in run_json("predict", "run", "houses.csv")] == list(frame["kind"])
    rows = csv.DictReader(io.StringIO(run("predict", "run", "houses.csv", "--csv").stdout))
    assert {it["class"] for it in rows} == {"'=Villa", "flat"}


def test_fine_tuning_keeps_the_encoding_of_the_earlier_run(cluster):
    frame = houses()
    run("train", table_job(save(frame), epochs=5), "--out=first")
    # As many towns, but each would be numbered as another was.
    later = frame.replace("Åby", "Aachen").assign(Area=frame["Area"] * 2, floors=frame.index % 3)
    later["price"] *= 3
    model = {"arch": "mlp", "widths": [16], "weights": "first/model.safetensors"}
    job = table_job(save(later, "later.csv"), model=model, epochs=2)
    done = run("train", job, "--out=tuned", "--json")
    wanted = result(json.loads(done.stdout))
    assert Path("tuned/inputs.json").read_text() == Path("first/inputs.json").read_text().replace(
        '"table_width": 6', '"table_width": 7'
    )
    assert 'the column "town" has a category that the model has not learnt' in done.stderr
    assert 'left out the column "floors", since model.weights was trained without' in done.stderr
    run("verify", "tuned")
    checkpoint = max(Path("first/checkpoints").glob("step-*"))
    assert result(run_json("train", job, f"--set=model.weights={checkpoint}")) == wanted
    cluster.add("worker")
    run("submit", job)
    assert result(run_json("watch", "1")) == wanted

    assert 'the column "town", as a category, but data.ignore' in refusal(
        "train", job, "--set=data.ignore=town"
    )
    renamed = save(later.rename(columns={"rooms": "beds"}), "renamed.csv")
    assert 'was trained on the column "rooms"' in refusal(
        "train", job, f"--set=data.path={renamed}"
    )
    shutil.copy("first/model.safetensors", "bare.safetensors")
    bare = run(
        "train",
        job,
        "--dry-run",
        "--set=model.weights=bare.safetensors",
        "--set=data.path=houses.csv",
    )
    assert "the columns are encoded anew" in bare.stderr

    run("train", job, "--set=epochs=1", "--out=half")
    shutil.rmtree("first")
    assert result(run_json("train", job, "--resume=half", "--out=half")) == wanted


@pytest.mark.parametrize(
    "setting",
    [
        "target=y",
        "image=x",
        "ignore=x",
        "categorical=x",
        "numeric=x",
        "decimal=comma",
        "day_first=true",
    ],
)
def test_the_keys_of_columns_are_refused_for_data_that_has_none(setting):
    Path("arrays").mkdir()
    np.save("arrays/x_train.npy", np.zeros((8, 4), np.float32))
    np.save("arrays/y_train.npy", np.arange(8) % 2)
    write_classes("photos", 2)
    synthetic = {"synthetic": {"shape": [1, 2, 2], "classes": 2}}
    for data in ("generated_digits", synthetic, {"path": "arrays"}, {"path": "photos"}):
        line = refusal(
            "train", write_job("job.yaml", model="mlp", data=data), f"--set=data.{setting}"
        )
        assert f"data.{setting.split('=')[0]}: " in line


def test_classes_may_be_columns_or_a_list():
    frame = houses().drop(columns="price")
    flags = pd.DataFrame({"big": frame["Area"] > 2000, "green": frame["garden"]})
    lists = [[name for name in flags if row[name]] for _, row in flags.iterrows()]
    frame.assign(tags=lists).to_parquet("lists.parquet")
    # Images that happen to be named like some of its cells.
    write_classes(".", names=["red"])[0][0].rename("red/0.png")
    results = [
        result(run_json("train", table_job(path, {"target": target}, task="multi_label")))
        for path, target in (
            (save(frame.join(flags.astype(int))), ["big", "green"]),
            ("lists.parquet", "tags"),
            (save(frame.assign(tags=list(map(" ".join, lists))), "words.csv"), "tags"),
        )
    ]
    assert results == results[:1] * 3


def test_what_is_left_out_is_named():
    frame = houses()
    clean = result(run_json("train", table_job(save(frame))))
    more = frame.assign(
        row=frame.index + 1, HouseId=frame.index * 7 % 61, owner=[f"n{i}" for i in frame.index]
    )
    more.loc[len(more)] = more.loc[0].drop("price").replace({1: 61})
    done = run("train", table_job(save(more.assign(blank=None, row=more.index + 1))), "--json")
    assert result(json.loads(done.stdout)) == clean
    for note in (
        '"row", since it counts the rows',
        '"HouseId", since it looks like an identifier',
        '"owner", since it looks like an identifier, or free text',
        '"blank", since it is empty',
        "left out 1 of 61 rows, which have no target",
    ):
        assert note in done.stderr
    assert result(run_json("train", "job.yaml", "--set=data.numeric=HouseId")) != clean


@pytest.mark.parametrize(
    ("cells", "message", "remedy"),
    [
        (
            ["1", "2", "many", "4"],
            'line 4: the column "x" holds numbers, but has "many"',
            "categorical=x",
        ),
        (["1", "2", "1e99", "4"], 'has "1e99"', "ignore=x"),
        (["1,500", "2,250", "3", "4"], 'line 2: in the column "x", the comma of', "decimal=comma"),
        (["1/2/2026", "3/4/2026"] * 2, "may have its day or its month first", "day_first=true"),
        (["2026-02-28", "2026-02-30"] * 2, 'line 3: the column "x" holds dates', "categorical=x"),
    ],
)
def test_an_ambiguous_column_is_refused_with_its_remedy(cells, message, remedy):
    job = table_job(save(pd.DataFrame({"x": cells, "z": [5, 3, 8, 1], "price": [1, 2, 3, 5]})))
    line = refusal("train", job)
    assert "houses.csv" in line
    assert message in line
    run("train", job, "--dry-run", f"--set=data.{remedy}")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.target=cost", 'has no column "cost" for data.target; its columns are "Area"'),
        ("data.target=null", "needs data.target"),
        ("data.target=town", 'line 2: the column "town" holds numbers, but has'),
        ("data.ignore=price", "is listed under data.target, and again under data.ignore"),
        ("task=classification", "set `task: regression`"),
        ("model=resnet18", "a table needs mlp"),
        ("data.transforms=[grayscale]", "data.transforms: does not apply to a table"),
    ],
)
def test_a_job_that_does_not_fit_its_table_is_refused(setting, message):
    assert message in refusal("train", table_job(save(houses())), "--set", setting)


def test_the_example_explains_the_strength_of_concrete(real_data):
    path = real_data("tables") / "concrete.csv"
    summary = run_json("train", ROOT / "examples/table_regression.yaml", f"--set=data.path={path}")
    assert summary["eval"]["samples"] == 206
    assert summary["eval"]["r2"] >= 0.85
