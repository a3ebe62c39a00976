"""`evaluate` and `predict`."""

import csv
import io
import shutil
from hashlib import sha256
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from tests.arrays import array_job, our_logits
from tests.harness import AWKWARD_JOB, random_split, refusal, run, run_json, write_idx, write_job
from tests.images import image, image_job, write_classes


@pytest.fixture
def summary():
    """Leaves a trained model in `run`."""
    write_classes("data")
    data = {"holdout": 0.25, "transforms": [{"normalize": {"mean": 0.5, "std": 0.25}}]}
    return run_json("train", image_job("data", data, epochs=15), "--out", "run")


def test_evaluate_repeats_the_runs_own_figures(summary):
    report = run_json("evaluate", "run")
    assert report["eval"] == summary["eval"]
    assert report["weights_sha256"] == summary["weights_sha256"]
    assert report.keys() > summary.keys()
    Path("data/red/000.png").unlink()
    assert "data.path: has changed since the run" in refusal("evaluate", "run")


def test_evaluate_on_new_data_finds_the_mistakes(summary):
    shutil.rmtree("data")
    write_classes("new", 3, ["green", "red"], first=50, size=(30, 20), extension="jpg")
    image("blue").save("new/red/wrong.png")
    report = run_json("evaluate", "run", "--set", "data.path=new")
    assert report["confusion"] == [[0, 0, 0], [0, 3, 0], [1, 0, 3]]
    assert [one["accuracy"] for one in report["classes"]] == [None, 1, 0.75]
    (mistake,) = report["mistakes"]
    assert mistake["file"].endswith("new/red/wrong.png")
    assert (mistake["class"], mistake["predicted"]) == ("red", "blue")
    assert "wrong.png" in run("evaluate", "run", "--set", "data.path=new").stdout


def test_predict_needs_only_the_runs_folder(summary):
    shutil.rmtree("data")
    Path("run").rename("moved")
    Path("new").mkdir()
    image("green", size=(200, 90)).save("new/a é.JPG")
    image("red").save('=1+1,"b".webp')
    files = ("new", '=1+1,"b".webp')
    guesses = run_json("predict", "moved", *files)
    assert [(it["file"], it["class"]) for it in guesses] == [
        ("new/a é.JPG", "green"),
        (files[1], "red"),
    ]
    assert all(0.5 < it["probability"] <= 1 for it in guesses)
    rows = list(csv.DictReader(io.StringIO(run("predict", "moved", *files, "--csv").stdout)))
    assert [(it["file"], it["class"]) for it in rows] == [
        ("new/a é.JPG", "green"),
        ("'" + files[1], "red"),
    ]
    assert run("predict", "moved", "new").stdout.split()[:3] == ["new/a", "é.JPG", "green"]


def test_predict_goes_on_past_a_corrupt_image_and_says_so(summary):
    Path("data/red/000.png").write_text("corrupt")
    done = run("predict", "run", "data/red", code=2)
    assert len(done.stdout.splitlines()) == 7
    assert "data/red/000.png" in done.stderr
    assert "lost.png" in refusal("predict", "run", "lost.png")
    assert "not a run's folder" in refusal("predict", "data", "data/red/001.png")


def test_a_model_of_grey_arrays_takes_an_image():
    images, labels = random_split(40)
    job = write_job("job.yaml", data={"path": write_idx("data", (images, labels))}, epochs=40)
    assert run_json("train", job, "--out", "run")["eval"]["top1"] == 1
    Image.fromarray(images[3].astype("uint8")).save("digit.png")
    assert run_json("predict", "run", "digit.png")[0]["class"] == str(labels[3])


def test_a_model_of_unscaled_arrays_takes_an_image_only_on_their_scale():
    images, labels = random_split(40)
    run("train", array_job(AWKWARD_JOB["model"], images, labels), "--out=run")
    Image.fromarray(images[3].astype("uint8")).save("digit.png")
    assert "values outside 0 to 1" in refusal("predict", "run", "digit.png")
    due = our_logits("run")[3].softmax(0).max().item()
    for key in "eval_transforms", "transforms":
        scale = f"--set=data.{key}=[normalize: {{mean: 0, std: 0.0039216}}]"
        (answer,) = run_json("predict", "run", "digit.png", scale)
        assert answer["probability"] == pytest.approx(due, 1e-3)


def test_evaluate_fits_other_evaluation_images_to_the_model(summary):
    write_classes("new", 2, first=50, size=(90, 70))
    report = run_json("evaluate", "run", "--set", "data.eval_path=new")
    assert (report["eval"]["samples"], report["eval"]["top1"]) == (6, 1)
    weights = "--set=model.weights=run/model.safetensors"
    assert (
        run_json("evaluate", "job.yaml", weights, "--set=data.eval_path=new")["eval"]
        == report["eval"]
    )


def test_a_model_of_numbered_classes_takes_folders_by_their_numbers():
    images, labels = random_split(40)
    job = write_job("job.yaml", data={"path": write_idx("data", (images, labels))}, epochs=40)
    run("train", job, "--out", "run")
    for index in (labels >= 7).nonzero()[0]:
        Path(f"new/{labels[index]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index].astype("uint8")).save(f"new/{labels[index]}/{index}.png")
    report = run_json("evaluate", "run", "--set", "data.path=new")["eval"]
    assert (report["samples"], report["top1"]) == ((labels >= 7).sum(), 1)


def test_an_unfinished_run_does_not_rename_the_earlier_weights_classes(summary):
    Path("data/blue").rename("data/yellow")
    write_classes("data", 100, ["red"])
    # The same job now fails part of the way through its first epoch.
    damaged = Path("data/red/099.png")
    damaged.write_bytes(damaged.read_bytes()[:60])
    often = ("--set", "checkpoint.every_steps=1")
    assert run_json("train", "job.yaml", "--out", "run", *often, code=2)["state"] == "FAILED"
    assert "yellow" in Path("run/inputs.json").read_text()
    assert not Path("run/model.safetensors").exists()
    kept = [sha256(file.read_bytes()).hexdigest() for file in Path("run").rglob("*.safetensors")]
    assert summary["weights_sha256"] in kept


def test_a_damaged_inputs_file_beside_the_weights_is_named(summary):
    Path("run/inputs.json").write_text("{")
    for model in (["run"], ["job.yaml", "--set=model.weights=run/model.safetensors"]):
        assert "run/inputs.json: is damaged" in refusal("evaluate", *model)


def job_with_foreign_weights(path, classes):
    """Its model gives each image the class that is its shade of red."""
    numbers = torch.arange(classes, dtype=torch.float64)
    weight = torch.zeros(classes, 3, dtype=torch.float64)
    weight[:, 0] = 255 * numbers
    save_file({"1.weight": weight, "1.bias": -(numbers**2) / 2}, "foreign.safetensors")
    model = {"layers": ["flatten", {"linear": classes}], "weights": "foreign.safetensors"}
    return write_job("job.yaml", model=model, data={"path": path, "holdout": 0})


def write_shades(folder, names):
    for shade, name in names.items():
        Path(folder, name).mkdir(parents=True)
        Image.new("RGB", (1, 1), (shade, 0, 0)).save(f"{folder}/{name}/0.png")


def test_numbers_are_class_numbers_for_weights_that_name_no_classes():
    write_shades("all", {it: str(it) for it in range(12)})
    write_shades("two", {9: "9", 10: "10"})
    write_shades("named", {9: "bee", 10: "ant"})
    for path in ("all", "two"):
        job = job_with_foreign_weights(path, 12)
        assert run_json("evaluate", job)["eval"]["top1"] == 1
        assert run_json("predict", job, f"{path}/10")[0]["class"] == "10"
    assert "2 of the model's 12 classes" in refusal(
        "evaluate", job_with_foreign_weights("named", 12)
    )


def test_a_runs_weights_bring_their_classes_wherever_they_are_named(summary):
    write_classes("new", 2, ["green", "red"])
    run("export", "run", "--onnx=model.onnx")
    checkpoint = max(Path("run/checkpoints").iterdir())
    for setting in ("weights=run/model.safetensors", f"weights={checkpoint}", "onnx=model.onnx"):
        report = run_json("evaluate", "job.yaml", f"--set=model.{setting}", "--set=data.path=new")
        assert report["eval"]["top1"] == 1


def test_a_model_without_weights_is_refused():
    write_classes("data")
    job = image_job("data")
    for command in (["evaluate", job], ["predict", job, "data"], ["export", job, "--onnx=a.onnx"]):
        assert "has neither weights nor pretrained" in refusal(*command)


def test_predict_drops_no_image(summary):
    write_classes("new", 1, ["red"], extension="tiff")
    assert [it["class"] for it in run_json("predict", "run", "new")] == ["red"]
    image().save("new/other.ppm")
    assert "new/other.ppm: is an image in a format" in refusal("predict", "run", "new")
