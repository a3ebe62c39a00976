"""The web page, in headless Chromium."""

import json
import subprocess
import urllib.error
from pathlib import Path

import pytest
import torch
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from torch import nn

import lockstep
from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    fetch,
    gets_further,
    program,
    run,
    run_json,
    status_when,
    wait_until,
    write_credentials,
    write_job,
)
from tests.language import save_model, sentences, write_text_job
from tests.pictures import picture_job, write_classes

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

    def points(self):
        script = "return [...document.querySelectorAll('canvas')].map(it => +it.dataset.points)"
        return [count or 0 for count in self.driver.execute_script(script)] or [0]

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
    service = webdriver.ChromeService(
        program("chromedriver"), env={"PATH": "/usr/bin:/bin", "HOME": str(Path.cwd())}
    )
    with webdriver.Chrome(options, service) as driver:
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
    job = picture_job("data", {"holdout": 0.25}, epochs=10)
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
    page.shows("#events", "test loss")
    assert page.texts(".confusion tbody tr") == ["<i>red2", "blue2", "green2"]
    assert page.texts("main img, main i:not(:empty)") == []
    page.click("a[download='model.safetensors']")
    wait_until(Path("model.safetensors").exists)
    assert Path("model.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()

    page.click("#to-runs")
    page.click("#runs input", 0)
    page.click("#runs input", 1)
    page.click("button.main")
    page.shows("#differences", "optimizer.lr")
    wait_until(lambda: page.points() == [40, 20, 20, 40])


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


@pytest.mark.parametrize("scheme", ["http", "https"])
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
    page.driver.find_element(By.TAG_NAME, "input").send_keys(token + "\n")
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

    assert code("/1/cancel", data=b"") == 403
    assert code("", headers={"Host": "elsewhere.example"}) == 401
    assert code("/1/cancel") == code("/1/files/../jobs.db") == code("/2") == 404
    assert run_json("status", 1)["state"] == "QUEUED"
    fetch(runs + "/1/cancel", data=b"", headers=token | {"X-Lockstep": "1"})
    assert run_json("status", 1)["state"] == "CANCELLED"


def test_a_runs_own_metrics_have_columns_and_charts(page, ui, fit):
    data = torch.randn(40, 5), torch.randn(40, 2)
    metrics = {"mae": nn.functional.l1_loss, "constructor": nn.functional.mse_loss}
    mae = lockstep.fit(nn.Linear(5, 2), data, data, nn.MSELoss(), metrics, epochs=3).eval.mae
    run("train", write_job("job.yaml"))
    page.open(ui)
    page.shows("#runs td", f"{mae:.4g}")
    assert {"mae", "constructor", "Top-1"} <= set(page.texts("#runs th"))
    page.open(ui, "run/1")
    page.shows(".tiles", "Test mae")
    wait_until(lambda: len(page.points()) == 5 and min(page.points()[:4]) > 0)
    page.open(ui, "compare/1,2")
    page.shows("#differences", f"{mae:.4g}")
