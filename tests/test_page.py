"""The web page, in headless Chromium."""

import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
import urllib.error
from pathlib import Path

import pandas
import pytest
import torch
from PIL import Image
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from torch import nn

import lockstep
from lockstep import _api
from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    THREE_CLASSES,
    curves,
    fetch,
    gets_further,
    in_ci,
    program,
    run,
    run_json,
    status_when,
    wait_until,
    write_credentials,
    write_job,
)
from tests.images import image_job, write_classes
from tests.language import save_model, sentences, write_text_job
from tests.masks import mask_job, write_pairs

MARKUP = '<img src=x onerror="document.title=1"><b>bold'


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url, view=""):
        self.driver.get(f"{url}#/{view}")

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)"
        return self.driver.execute_script(script, selector)

    def shows(self, selector, words):
        wait_until(lambda: any(words in text for text in self.texts(selector)))

    def click(self, selector, index=0):
        def clicked():
            try:
                self.driver.find_elements(By.CSS_SELECTOR, selector)[index].click()
            except (IndexError, WebDriverException):
                return False
            return True

        wait_until(clicked)

    def find(self, selector, index=0):
        return wait_until(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector))[index]

    def type(self, selector, text, index=0):
        field = self.find(selector, index)
        field.clear()
        field.send_keys(text)

    def drag(self, element, start, way):
        """`start` is from the element's middle."""
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        moves = ActionChains(self.driver, duration=0).move_to_element_with_offset(element, *start)
        moves.click_and_hold().move_by_offset(*way).release().perform()

    def refresh(self):
        """As on coming back to the tab, which saves waiting for the page's timer."""
        self.driver.execute_script("dispatchEvent(new Event('visibilitychange'))")

    def calls(self):
        """How many calls to the API have been answered."""
        return self.driver.execute_script(
            "return performance.getEntriesByType('resource')"
            ".filter(it => it.initiatorType === 'fetch').length"
        )

    def lines(self):
        """What Plotly has drawn: for each chart, its named lines."""
        return self.driver.execute_script(
            "return [...document.querySelectorAll('.plot')].map(plot => (plot.data ?? [])"
            ".filter(it => it.name).map(({x, y}) => ({x, y})))"
        )

    def points(self):
        return [sum(len(line["x"]) for line in chart) for chart in self.lines()] or [0]

    def background(self):
        return self.driver.find_element(By.TAG_NAME, "body").value_of_css_property(
            "background-color"
        )


@pytest.fixture
def page():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = [
        "headless",
        "ignore-certificate-errors",
        "no-sandbox",
        "disable-gpu",
        "disable-dev-shm-usage",
        "window-size=1400,1000",
    ]
    # The browser's own errands reach nothing.
    flags += [
        "disable-background-networking",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    for flag in flags:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    # Chromium's socket lies under TMPDIR, and a test's own is too long a path for one.
    short = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(Path.cwd()), "TMPDIR": short.name}
    service = webdriver.ChromeService(program("chromedriver"), env=environment)
    with short, webdriver.Chrome(options, service) as driver:
        downloads = {"behavior": "allow", "downloadPath": str(Path.cwd())}
        driver.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
        yield Page(driver)
        assert [it for it in driver.get_log("browser") if it["source"] != "network"] == []


@pytest.fixture
def ui():
    command = [LOCKSTEP, "ui", "--http=127.0.0.1:0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield json.loads(process.stdout.readline())["url"]
        process.terminate()


def test_local_runs_are_listed_sorted_shown_and_compared(page, ui):
    write_classes("data")
    Path("data/red").rename("data/<i>red")
    job = image_job("data", {"holdout": 0.25}, epochs=10)
    run("train", job, f"--set=name='{MARKUP}'", "--set=profile=true", "--out=run")
    run("train", job, "--set=name=idle", "--set=optimizer.lr=0")
    page.open(ui)
    page.shows("#runs a", MARKUP)
    assert page.texts("#runs a") == ["idle", MARKUP]
    page.click("th button", 6)
    assert page.texts("#runs a") == [MARKUP, "idle"]
    light = page.background()
    page.click("#theme")
    assert page.background() != light

    page.click("#runs a")
    page.shows("h1", MARKUP)
    wait_until(lambda: page.points()[:3] == [30, 30, 20])
    page.shows("main", "conv2d_weight_grad")
    page.shows("#events", "validation loss")
    assert page.texts(".confusion tbody tr") == ["<i>red2", "blue2", "green2"]
    assert page.texts("main img:not([src^='data:image/png']), main i:not(:empty)") == []
    page.click("a[download='model.safetensors']")
    wait_until(Path("model.safetensors").exists)
    assert Path("model.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()

    page.click("#to-runs")
    page.click("#runs input", 0)
    page.click("#runs input", 1)
    page.click("button.main")
    page.shows("#differences", "optimizer.lr")
    wait_until(lambda: page.points() == [40, 20, 20, 40])
    Select(page.find("#add-chart")).select_by_visible_text("Training top-1 accuracy")
    wait_until(lambda: page.points() == [40, 20, 20, 40, 40])
    ActionChains(page.driver).move_to_element(page.find(".plot")).perform()
    page.shows(".hoverlayer", MARKUP[:20])

    page.click("#to-runs")
    page.shows("button.main", "Compare 2")
    run("delete", 2, "--local")
    page.refresh()
    page.shows("button.main", "Compare 1")


def test_curves_are_smoothed_zoomed_and_drawn_against_time(page, ui):
    run("train", write_job("job.yaml", epochs=8))
    rows = curves(1, "--local")
    losses = pandas.Series([float(row["loss"]) for row in rows])
    page.open(ui, "run/1")
    wait_until(lambda: page.points()[0] == 48)

    def loss():
        return page.lines()[0][0]

    assert loss()["y"] == pytest.approx(list(losses.ewm(alpha=0.4).mean()))
    # A touch that becomes a scroll must not leave the chart waiting for the end of a drag.
    for event in ("pointerdown", "pointercancel"):
        touch = f"arguments[0].dispatchEvent(new PointerEvent('{event}', {{bubbles: true}}))"
        page.driver.execute_script(touch, page.find(".plot"))
    page.find("#smoothing").send_keys(Keys.HOME)
    wait_until(lambda: loss()["y"] == pytest.approx(list(losses)))
    page.drag(page.find(".plot"), (-100, 0), (200, 0))
    wait_until(lambda: 1 < loss()["x"][0] < loss()["x"][-1] < 40)
    page.click("#by-time")
    wait_until(lambda: len(loss()["x"]) == 40)
    seconds = [float(row["time"]) - float(rows[0]["time"]) for row in rows]
    assert [it - loss()["x"][0] for it in loss()["x"]] == pytest.approx(seconds, abs=2e-3)


def test_a_run_is_tagged_noted_and_run_again_with_changes(page, ui):
    run("train", write_job("job.yaml", tags=["old"]))
    page.open(ui, "run/1")
    page.type("#tags input", MARKUP + "\n")
    page.shows("#tags .tag", MARKUP)
    page.click("#tags .tag button")
    page.type("#notes textarea", f"{MARKUP}\nmore")
    page.click("#notes button")
    noted = {"tags": [MARKUP], "notes": f"{MARKUP}\nmore"}
    wait_until(lambda: run_json("status", 1, "--local").items() >= noted.items())

    page.click("#run-again")
    page.type("#again input", "-1\n", 7)
    page.shows("#again .notice", "optimizer.lr: must be at least 0")
    page.type("#again input", MARKUP, 1)
    page.type("#again input", "1e-5\n", 7)
    page.shows("h1", MARKUP)
    page.shows(".state", "Succeeded")
    changed = {"name": ["job", MARKUP], "optimizer.lr": ["0.003", "1.0e-05"]}
    assert run_json("compare", 1, 2, "--local")["settings"] == changed

    page.click("#to-runs")
    page.shows("#runs .note", MARKUP)
    assert page.texts("#runs th")[7:10] == ["Validation loss", "optimizer.lr", "Samples/s"]
    page.click("th button", 7)
    assert page.texts("#runs .setting") == ["1.0e-05", "0.003"]
    Select(page.find("#columns")).select_by_value("all")
    assert page.texts("#runs th")[8] == "optimizer.lr" and "batch_size" in page.texts("#runs th")
    page.click("#runs .tag", 1)
    assert page.texts("#runs a") == ["job"]
    assert page.texts("main img, #runs b") == []


def test_predictions_are_masks_or_text_and_a_long_log_is_cut(page, ui):
    run("train", write_job("job.yaml"))
    Image.new("RGB", (5, 5)).save("mask.png")
    png = Path("mask.png").read_bytes()
    samples = [dict.fromkeys(("picture", "predicted_mask", "true_mask"), png)]
    samples.append({key: MARKUP + key for key in ("name", "text", "predicted", "truth")})
    details = _api.message("JobDetails", predictions={"samples": samples}).SerializeToString()
    with sqlite3.connect("home-state/lockstep/local-runs/jobs.db") as database:
        database.execute("INSERT OR REPLACE INTO details VALUES (1, 2, ?)", [details])
        events = [{"logged": {"steps": 1}}, *({"note": f"line {it}"} for it in range(2001))]
        for number, event in enumerate(events, 1000):
            stored = _api.message("JobEvent", sequence=number, **event).SerializeToString()
            database.execute("INSERT INTO events VALUES (1, ?, ?)", [number, stored])
    database.close()
    page.open(ui, "run/1")
    for text in samples[1].values():
        page.shows(".prediction", text)
    assert page.texts(".prediction figure") == ["Image", "Predicted", "Truth"]
    wait_until(lambda: page.find(".prediction img", 2).get_property("naturalWidth") == 5)
    assert len(page.texts("main img")) == 3
    page.shows("#events > :last-child", "line 2000")
    assert len(page.texts("#events > div")) == 2000 and page.texts("#events .logged") == []


def test_an_evaluation_shows_its_rows_and_its_masks(page, ui):
    rows = pandas.DataFrame({"town": [MARKUP, "Åby"] * 5, "price": [5, 7] * 5})
    rows.to_csv("rows.csv", index=False)
    data = {"path": "rows.csv", "target": "price", "holdout": 0}
    run("train", write_job("job.yaml", task="regression", model="mlp", data=data))
    page.open(ui, "run/1")
    page.shows(".prediction", f"town: {MARKUP}")
    page.shows("main", "r2")
    run("train", mask_job(write_pairs()))
    page.open(ui, "run/2")
    wait_until(lambda: len(page.texts(".prediction img")) == 3 * 7)
    wait_until(lambda: page.find(".prediction img", 2).get_property("naturalWidth") == 14)


def test_a_sweep_has_a_view_and_a_cluster_shows_its_use(page, cluster):
    write_job("job.yaml", epochs=1000000)
    parameters = {"optimizer.lr": [0.01, 0], "project": [MARKUP]}
    sweep = {"job": "job.yaml", "parameters": parameters, "metric": "loss", "parallel": 1}
    Path("search.yaml").write_text(json.dumps(sweep | {"asha": {"min_epochs": 2}}))
    cluster.add("worker")
    run("sweep", "search.yaml", "--detach")
    wait_until(lambda: run_json("jobs", "--where=steps>20"))
    page.open(f"http://{cluster.coordinator.http}/?token={cluster.coordinator.token}", "cluster")
    wait_until(
        lambda: any(re.match(r"(?!0\.0)[\d.]+ of 1 core", it) for it in page.texts(".gauge"))
    )
    page.shows(".gauge", "MiB of")
    run("cancel", 1)

    page.click("#to-sweeps")
    page.click("#sweeps a")
    page.shows("#trials .state", "Pruned")
    page.shows("#trials td", "<b>bold")
    wait_until(lambda: len(page.texts(".parallel path")) == 2)
    assert [it[:4] for it in page.texts(".axis .title")] == ["opti", "proj", "loss"]
    assert page.texts("main img") == []
    page.drag(page.find(".grip"), (0, 50), (0, 98))
    wait_until(lambda: page.texts("#trials a") == ["Trial 2"])
    page.click("#trials a")
    page.shows("main > .bar .state", "Pruned")
    page.click("#run-again")
    page.type("#again input", "1\n", 3)
    assert wait_until(lambda: run_json("jobs", "--where=epochs=1"))[0]["sweep"] == ""


def test_a_language_model_shows_its_rate_and_its_sample_as_text(page, ui):
    save_model("llama")
    records = [{"prompt": f"{MARKUP} {it}", "completion": it} for it in sentences(22)]
    run("train", write_text_job("llama", records, data={"holdout": 0.2, "max_length": 96}))
    page.open(ui, "run/1")
    page.shows("#sample", MARKUP)
    page.shows(".tiles", "okens")
    assert page.texts("#sample img") == []


def test_a_local_run_is_paused_traced_and_cancelled(page, ui):
    with subprocess.Popen([LOCKSTEP, "train", write_job("job.yaml"), *FOR_EVER]) as train:
        try:
            page.open(ui, "run/1")
            page.click("#profile")
            page.shows("main", "GFLOP/s")
            page.click("#pause")
            page.shows(".state", "Paused")
            page.click("#resume")
            page.shows(".state", "Running")
            page.click("#cancel")
            page.driver.switch_to.alert.accept()
            assert train.wait(60) == 1
        finally:
            train.kill()
    page.shows(".state", "Cancelled")


@pytest.mark.parametrize("scheme", in_ci(["http", "https"], "https"))
def test_a_clusters_page_wants_its_token_and_is_live(page, start_cluster, monkeypatch, scheme):
    if scheme == "https":
        write_credentials()
        token = Path("secrets/admin.token").read_text().strip()
        member = ("--credentials", "secrets/cluster.json")
    else:
        monkeypatch.setenv("LOCKSTEP_TOKEN", token := "secret")
        member = ()
    cluster = start_cluster(*member)
    worker = cluster.add("worker", *member)
    job = run_json("submit", write_job("job.yaml"), *FOR_EVER)["job"]
    run("submit", write_job("big.yaml", name=MARKUP, workers={"min": 3}))
    gets_further(job)
    page.open(f"{scheme}://{cluster.coordinator.http}/", "cluster")
    page.shows("main", "needs your token")
    page.type("#token", token)
    refused = page.calls()
    page.refresh()
    wait_until(lambda: page.calls() > refused)
    assert page.find("#token").get_property("value") == token
    page.find("#token").send_keys("\n")
    page.shows("td", f"/{worker.process.pid}")
    page.shows("td", MARKUP)

    page.click("td a")
    steps = wait_until(lambda: page.points()[0] and page.texts(".tiles b")[0])
    wait_until(lambda: page.texts(".tiles b")[0] != steps)
    page.click("#pause")
    paused = status_when(job, lambda summary: summary["state"] == "PAUSED")
    page.click("a[download='curves.csv']")
    wait_until(Path("curves.csv").exists)
    assert len(Path("curves.csv").read_text().splitlines()) == 1 + paused["steps"]

    # A server that has gone is said to have, and is no fault for the console.
    cluster.coordinator.stop()
    page.shows("#trouble", "lockstep does not answer")
    page.click("a[download='curves.csv']")
    page.shows(".notice.bad", "lockstep does not answer")


def test_other_sites_and_paths_get_nothing(cluster):
    run("submit", write_job("job.yaml"))
    runs = f"{cluster.coordinator.http}/api/runs"

    token = dict(cluster.coordinator.metadata)

    def code(path, headers=token, **options):
        with pytest.raises(urllib.error.HTTPError) as caught:
            fetch(runs + path, headers=headers, **options)
        return caught.value.code

    for action in ("cancel", "annotate", "resubmit"):
        assert code(f"/1/{action}", data=b"{}") == 403
    assert code("/1/annotate", data=b"[", headers=token | {"X-Lockstep": "1"}) == 400
    assert code("", headers={"Host": "elsewhere.example"}) == 401
    assert code("/1/cancel") == code("/1/files/../jobs.db") == code("/2") == 404
    assert run_json("status", 1)["state"] == "QUEUED"
    fetch(runs + "/1/cancel", data=b"", headers=token | {"X-Lockstep": "1"})
    assert run_json("status", 1)["state"] == "CANCELLED"


def test_top_5_is_shown_only_where_it_can_be_below_100_percent(page, ui):
    run("train", write_job("job.yaml"))
    run("train", write_job("job.yaml", **THREE_CLASSES))
    page.open(ui, "run/2")
    page.shows(".tiles", "Validation top-1")
    assert "top-5" not in "".join(page.texts(".tiles"))
    page.open(ui, "run/1")
    page.shows(".tiles", "top-5")


def test_a_runs_own_metrics_have_columns_and_charts(page, ui, fit):
    data = torch.randn(40, 5), torch.randn(40, 2)
    metrics = {"mae": nn.functional.l1_loss, "constructor": nn.functional.mse_loss}
    mae = lockstep.fit(nn.Linear(5, 2), data, data, nn.MSELoss(), metrics, epochs=3).eval.mae
    run("train", write_job("job.yaml"))
    page.open(ui)
    page.shows("#runs td", f"{mae:.4g}")
    assert {"mae", "constructor", "Top-1"} <= set(page.texts("#runs th"))
    page.open(ui, "run/1")
    page.shows(".tiles", "Validation mae")
    wait_until(lambda: len(page.points()) == 5 and min(page.points()[:4]) > 0)
    page.open(ui, "compare/1,2")
    page.shows("#differences", f"{mae:.4g}")


@pytest.mark.parametrize("where", ["local", pytest.param("cluster", marks=pytest.mark.full)])
def test_a_thousand_runs_are_listed(page, ui, start_cluster, where):
    """With -s it prints how long they take to show."""
    run("train", write_job("job.yaml"))
    with sqlite3.connect("home-state/lockstep/local-runs/jobs.db") as database:
        record = _api.message("JobRecord")
        record.ParseFromString(database.execute("SELECT record FROM jobs").fetchone()[0])
        for number in range(2, 1001):
            job = record.job
            job.id, job.spec.seed, job.spec.optimizer.lr = str(number), number % 7, 1 / number
            job.tags[:] = [f"group-{number % 20}"]
            row = (number, job.state, record.SerializeToString())
            database.execute("INSERT INTO jobs VALUES (?, ?, x'', ?, 1)", row)
    database.close()
    if where == "cluster":
        shutil.copytree("home-state/lockstep/local-runs", "state")
        coordinator = start_cluster().coordinator
        ui = f"http://{coordinator.http}/?token={coordinator.token}"
    page.open(ui)
    milliseconds = page.driver.execute_async_script("""
        const report = () => arguments[0](performance.now());
        const done = () => requestAnimationFrame(() => setTimeout(report));
        const look = () => (document.querySelector("#runs a") ? done() : setTimeout(look, 5));
        look();""")
    print(f"1,000 runs were painted {milliseconds:.0f} ms after the page was asked for")
    assert page.texts(".tiles b")[0] == "1,000"
    assert page.texts("#runs th")[8:10] == ["optimizer.lr", "seed"]
    page.click("th button", 7)
    assert page.texts("#runs .setting")[:2] == ["0.001", "6"]
