"""A real Prometheus, with the files of deploy/."""

import json
import signal
import subprocess
import urllib.parse
from pathlib import Path

import pytest
import yaml

from tests.harness import (
    FOR_EVER,
    ROOT,
    closed_port,
    fetch,
    gets_further,
    program,
    run,
    run_json,
    wait_until,
    write_job,
)

DEPLOYED = ROOT / "deploy/prometheus"
WITH_GPU = ("env", f"LD_LIBRARY_PATH={ROOT}/bazel-bin/tests")


def promtool(*arguments, text=None):
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_configuration_and_passes_the_rules_tests():
    promtool("check", "config", DEPLOYED / "prometheus.yml")
    promtool("test", "rules", DEPLOYED / "alerts_test.yml")


@pytest.fixture
def query(cluster):
    """Asks a Prometheus that has only the coordinator's address."""
    config = yaml.safe_load((DEPLOYED / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOYED / name) for name in config["rule_files"]]
    (discovery,) = config["scrape_configs"][0]["http_sd_configs"]
    discovery["url"] = discovery["url"].replace("127.0.0.1:7118", cluster.coordinator.http)
    discovery["refresh_interval"] = "1s"
    Path("prometheus.yml").write_text(yaml.safe_dump(config))
    with closed_port() as address:
        pass
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]

    def ask(expression):
        try:
            text = fetch(f"{address}/api/v1/query?query={urllib.parse.quote(expression)}")
        except OSError:
            return []
        return json.loads(text)["data"]["result"]

    with subprocess.Popen([program("prometheus"), *flags, f"--web.listen-address={address}"]) as it:
        yield ask
        it.kill()


def dashboard_queries(job):
    for file in sorted((ROOT / "deploy/grafana").glob("*.json")):
        dashboard = json.loads(file.read_text())
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                yield variable["query"].removeprefix("label_values(").partition(",")[0]
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            yield target["expr"].replace("$job_id", job).replace("$__rate_interval", "1m")


def test_one_entry_finds_the_cluster_and_every_panel_has_data(cluster, query):
    server, worker = cluster.add("server"), cluster.add("worker", via=WITH_GPU)
    doomed = cluster.add("worker")
    name = 'a "b" \\ {c}'
    job_file = write_job("job.yaml", name=name, workers={"max": 2}, sync={"mode": "async"})
    job = run_json("submit", job_file, *FOR_EVER, "--set=eval.every_epochs=20")["job"]
    run("status", 99, code=2)
    wait_until(lambda: len(query("up == 1")) == 4, timeout=120)
    run("status", 99, code=2)

    queries = list(dashboard_queries(job))
    assert len(queries) > 30
    for expression in queries:
        wait_until(lambda it=expression: any(one["value"][1] != "NaN" for one in query(it)))
    assert query("lockstep_job_info")[0]["metric"]["name"] == name
    assert query("lockstep_gpu_power_watts")[0]["value"][1] == "250"
    assert query("lockstep_gpu_memory_used_bytes")[0]["value"][1] == "3000"
    for service in (cluster.coordinator, server, worker):
        promtool("check", "metrics", text=fetch(f"{service.http}/metrics"))

    assert not query("ALERTS{alertstate='firing'}")
    doomed.stop(signal.SIGKILL)
    wait_until(lambda: query("ALERTS{alertname='LockstepWorkerLost', alertstate='firing'}"))
    wait_until(lambda: query("lockstep_job_recoveries_total == 1"))
    run("cancel", job)
    wait_until(lambda: not any(key[0].startswith("lockstep_train") for key in worker.metrics()))


def test_a_workers_series_add_up(cluster):
    workers = [cluster.add("worker"), cluster.add("worker")]
    layers = ["flatten", {"linear": {"out_features": 64, "bias": False}}]
    changes = {"model": {"layers": layers}, "batch_size": 16, "workers": {"min": 2}}
    data = {"synthetic": {"shape": [1, 10, 10], "samples": 1600}}
    job = run_json("submit", write_job("job.yaml", data=data, **changes), *FOR_EVER)["job"]
    gets_further(job, workers=2)

    def settled():
        found = {
            (name.removeprefix("lockstep_train_"), *rest): it
            for (name, *rest), it in workers[0].metrics().items()
        }
        steps = found.get(("step_seconds_count", job), 0)
        counts = {found.get(("phase_seconds_count", job, phase)) for phase in phases}
        return counts == {steps} and found["samples_total", job] == 8 * steps and found

    phases = ("data_wait", "compute", "communication")
    found = wait_until(settled)
    steps = found["step_seconds_count", job]
    parts = sum(found["phase_seconds_sum", job, phase] for phase in phases)
    assert parts == pytest.approx(found["step_seconds_sum", job], rel=1e-3)
    # Each of two workers sends half of the gradient, and then half of the sum.
    assert found["sent_bytes_total", job] / steps == pytest.approx(4 * 6400, rel=0.01)
    assert found["received_bytes_total", job] / steps == pytest.approx(4 * 6400, rel=0.01)
