"""What a notebook does with a run: progress, callbacks, history, plots and predictions."""

import copy
import pickle
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import lockstep
from tests.harness import AWKWARD_JOB, ROOT, curves, result, run_json
from tests.images import image_job, write_classes

pytestmark = pytest.mark.usefixtures("fit")

ENDLESS = {"epochs": 1_000_000, "batch_size": 8, "progress": False}


def regression(count=40):
    x = torch.randn(count, 5)
    return x, x[:, :2] * 3 + 1


def test_the_manuals_notebook_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), ":")
    notebook = nbformat.read(ROOT / "docs/notebook.ipynb", 4)
    check = "assert run.eval.mae < 0.2 and abs(predicted - wanted).mean() < 0.3"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    nbclient.NotebookClient(notebook, timeout=300, startup_timeout=300).execute()

    outputs = [it for cell in notebook.cells for it in cell.get("outputs", [])]
    kinds = [kind for it in outputs for kind in it.get("data", {})]
    assert kinds.count("image/png") == 2 and "text/html" in kinds
    assert kinds.count("application/vnd.jupyter.widget-view+json") == 2
    widgets = notebook.metadata.widgets["application/vnd.jupyter.widget-state+json"]["state"]
    bars = [it["state"] for it in widgets.values() if it["model_name"] == "FloatProgressModel"]
    assert [(it["bar_style"], it["value"] / it["max"]) for it in bars] == [("success", 1)] * 2
    assert not [it.text for it in outputs if "warning" in it.get("text", "").lower()]


def test_callbacks_see_the_history_which_is_what_curves_prints(capsys):
    seen = []
    # Only a boolean stops it.
    done = lockstep.train(AWKWARD_JOB | {"epochs": 4}, callbacks=[seen.append, len], out="run")
    assert seen == done.history and [it["step"] for it in seen] == [5, 10, 15, 20]
    assert [it["epoch"] for it in seen] == [1, 2, 3, 4]
    assert "| 20/20 " in capsys.readouterr().err
    theirs = pd.DataFrame(curves("1", "--local")).drop(columns=["job", "project", "name", "time"])
    theirs = theirs.replace("", "nan").astype(np.float32)
    pd.testing.assert_frame_equal(pd.DataFrame(done.curves)[theirs.columns].astype("f"), theirs)

    loss, top1 = done.plot("loss", "top1").axes
    assert list(loss.lines[0].get_ydata()) == list(theirs["loss"])
    assert list(top1.lines[1].get_ydata()) == list(theirs["eval_top1"].dropna())
    with pytest.raises(lockstep.Error, match=r"no curve 'mae'; it has .*top1"):
        done.plot("mae")

    Path("run").rename("moved")
    (file,) = Path("moved/tensorboard").iterdir()
    assert lockstep.Run("moved").history == seen
    # As while it is being written.
    file.write_bytes(file.read_bytes() + file.read_bytes()[:20])
    assert lockstep.Run("moved").history == seen


@pytest.mark.parametrize("place", ["here", "cluster"])
def test_a_callback_stops_the_run_with_its_best_weights(place, start_cluster):
    where = {}
    if place == "cluster":
        cluster = start_cluster()
        cluster.add("worker")
        where = {"coordinator": cluster.coordinator.address}
    module, (x, y), seen = nn.Linear(5, 2), regression(), []
    callbacks = [seen.append, lambda row: np.int64(row["step"]) >= 15]
    done = lockstep.fit(
        module, (x, y), (x, y), nn.MSELoss(), callbacks=callbacks, **ENDLESS, **where
    )
    assert seen == done.history[:3] and done.summary["state"] == "CANCELLED"
    assert done.eval.loss == pytest.approx(min(it["eval_loss"] for it in done.history))
    assert done.eval.loss == pytest.approx((done.predict(x) - y).square().mean().item(), 1e-3, 1e-9)
    assert done.summary["checkpoints"][-1] == done.summary["steps"]
    assert pickle.loads(pickle.dumps(done)).history == done.history
    if place == "here":
        return

    again = {"loss": nn.MSELoss(), "out": done.out, **ENDLESS, **where}
    # The job is endless, so the refusal does not wait for its end.
    with pytest.raises(lockstep.Error, match="holds the weights of a different job"):
        lockstep.fit(module, (x, y), (x, y), seed=1, **again)
    # As if Python had been killed before it fetched them.
    shutil.rmtree(done.out / "checkpoints")
    resumed = lockstep.fit(module, (x, y), (x, y), callbacks=[lambda row: True], **again)
    assert resumed.summary["resumed_from_step"] == done.summary["steps"]
    assert resumed.history[:3] == seen


def test_the_same_call_resumes_with_the_module_that_a_stopped_run_has_changed():
    def interrupt(row):
        raise KeyboardInterrupt

    def train(module, out, *callbacks):
        job = {"epochs": 200, "batch_size": 8, "eval": {"every_epochs": 10}, "progress": False}
        return lockstep.fit(module, data, data, nn.MSELoss(), out=out, callbacks=callbacks, **job)

    module, data = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2)), regression()
    calm = train(copy.deepcopy(module), "calm")
    # The workers do not wait for a callback, so the run may even have finished.
    stopped = train(module, "run", lambda row: True)
    other = copy.deepcopy(module)
    other[1].bias.data += 1
    with pytest.raises(lockstep.Error, match="holds the weights of a different job"):
        train(other, "run")
    # This may replace the best weights, which the module has.
    with suppress(KeyboardInterrupt):
        train(module, "run", interrupt)
    resumed = train(module, "run")
    assert resumed.summary["resumed_from_step"] >= stopped.summary["steps"] > 0
    assert resumed.summary["weights_sha256"] == calm.summary["weights_sha256"]
    assert torch.equal(resumed.predict(data[0]), calm.predict(data[0]))


def test_a_trained_module_is_not_set_back_when_its_folder_of_images_has_changed():
    write_classes("images")
    module = nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    job = {"input_shape": (3, 12, 12), "epochs": 1, "out": "run", "progress": False}
    lockstep.fit(module, "images", **job)
    trained = copy.deepcopy(module.state_dict())
    next(Path("images").rglob("*.png")).unlink()
    with pytest.raises(lockstep.Error, match="other data"):
        lockstep.fit(module, "images", **job)
    torch.testing.assert_close(module.state_dict(), trained, rtol=0, atol=0)


def test_a_callbacks_error_is_raised_once_the_run_is_saved():
    with pytest.raises(KeyError, match="eval_mae"):
        lockstep.train(
            AWKWARD_JOB | {"epochs": 10**6}, out="run", callbacks=[lambda row: row["eval_mae"]]
        )
    summary = lockstep.Run("run").summary
    assert (summary["state"], summary["checkpoints"][-1]) == ("CANCELLED", summary["steps"])
    with pytest.raises(lockstep.Error, match="callbacks: must be a list"):
        lockstep.train(AWKWARD_JOB, callbacks=print)


def test_predictions_are_of_samples_prepared_as_in_training():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout(), nn.Flatten(), nn.Linear(96, 3))
    images = np.random.default_rng(0).integers(256, size=(20, 6, 8, 3), dtype=np.uint8)
    data = images, np.arange(20) % 3
    done = lockstep.fit(module, data, data, input_shape=(3, 6, 8), epochs=2, progress=False)
    logits = done.predict(images, batch_size=7)
    loss = nn.functional.cross_entropy(logits, torch.tensor(data[1]))
    assert loss.item() == pytest.approx(done.eval.loss, rel=1e-5) and module.training
    for same in (data, list(images), list(zip(*data, strict=True))):
        assert torch.equal(done.predict(same, batch_size=7), logits)
    for wrong, words in ((images / 255, "has floats"), (images[:, 1:], "does not fit")):
        with pytest.raises(lockstep.Error, match=words):
            done.predict(wrong)


def test_files_are_predicted_by_the_program():
    written = write_classes("data")
    done = lockstep.train(image_job("data", epochs=15), progress=False)
    assert done.predict("data") == run_json("predict", done.out, Path("data").absolute())
    assert [it["class"] for it in done.predict([written[0][0], written[-1][0]])] == ["blue", "red"]


def test_a_fit_detaches_and_any_process_attaches(cluster):
    start, data = nn.Linear(5, 2), regression()
    here, there, later = (copy.deepcopy(start) for _ in range(3))
    job = {"loss": nn.MSELoss(), "epochs": 3, "batch_size": 8, "progress": False}
    with lockstep.Client() as client:
        detached = client.fit(there, data, detach=True, **job)
        assert (detached.id, detached.summary["state"], detached.history) == ("1", "QUEUED", [])
        with pytest.raises(lockstep.Error, match="call attach"):
            detached.predict(data[0])
        cluster.add("worker")
        seen = []
        assert detached.attach(callbacks=[seen.append]) is detached
        assert seen == detached.history == client.history("1") != []
        assert detached.curves == client.curves("1")

        again = client.attach("1", later)
        assert again.out == detached.out
        assert torch.equal(again.predict(data[0]), detached.predict(data[0]))
        with pytest.raises(lockstep.Error, match=r"its \w+ is \(3"):
            client.attach("1", nn.Linear(5, 3))

        def interrupt(row):
            raise KeyboardInterrupt

        endless = client.submit(AWKWARD_JOB | {"epochs": 10**6})
        with pytest.raises(KeyboardInterrupt):
            client.attach(endless.id, callbacks=[interrupt])
        assert client.status(endless.id).state == "RUNNING"
        client.cancel(endless.id, now=True)
    assert result(lockstep.fit(here, data, **job).summary) == result(detached.summary)
    assert torch.equal(here.weight, there.weight) and not torch.equal(here.weight, start.weight)


def test_a_table_trains_on_a_cluster_and_a_data_frame_is_predicted(cluster):
    cluster.add("worker")
    random = np.random.default_rng(0)
    table = pd.DataFrame({"area": random.uniform(20, 90, 200), "kind": ["flat", "house"] * 100})
    table["price"] = 1000 * table["area"] + 20_000 * (table["kind"] == "house")
    table.to_csv("prices.csv", index=False, sep=";", decimal=",")
    job = {
        "task": "regression",
        "model": {"layers": [{"linear": 1}]},
        "data": {"path": "prices.csv", "target": "price", "decimal": "comma"},
        "optimizer": {"kind": "sgd", "lr": 0.1},
        "batch_size": 20,
        "epochs": 10,
    }
    with lockstep.Client() as client:
        done = client.attach(client.submit(job).id, progress=False)
    # As text, each area could be a number of thousands.
    new = table.sample(9, random_state=0).assign(area=np.arange(9) * 5 + 30.125)
    new["price"] = 1000 * new["area"] + 20_000 * (new["kind"] == "house")
    wanted = [{"value": pytest.approx(it, rel=0.01)} for it in new.pop("price")]
    assert done.predict(new) == wanted
    assert done.history[-1]["eval_r2"] == pytest.approx(done.eval.r2) and done.eval.r2 > 0.99
