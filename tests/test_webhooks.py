"""A job's end is posted to a webhook that the operator has allowed."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.harness import THREE_CLASSES, refusal, run, run_json, wait_until, write_job

SECRET = "s3cret"


@pytest.fixture
def receiver():
    """Gives each of its `answers` in turn, and then 200. To None it says nothing."""
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = server.answers.pop(0) if server.answers else 200
            server.calls.append((self.path, self.headers["Content-Type"], json.loads(body)))
            if answer is None:
                over.wait(120)
                return
            self.send_response(answer)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            """It would print the URL, which the tests look for in what lockstep prints."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.calls = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        over.set()
        server.shutdown()


def logged(job, words):
    return wait_until(lambda: words in (text := run("logs", job).stdout) and text)


def test_only_a_job_that_asks_is_posted_and_a_busy_server_is_tried_again(
    start_cluster, receiver, capfd
):
    receiver.answers = [503]
    start_cluster(f"--webhook=team={receiver.url}").add("worker")
    run("submit", write_job("job.yaml"))
    name = '<!channel> "a"'
    run("submit", write_job("job.yaml", name=name, webhook="team", tags=["base"], **THREE_CLASSES))
    summary = run_json("watch", 2)
    log = logged(2, "called the webhook team")
    first, (path, kind, body) = receiver.calls
    assert first == (path, kind, body)
    assert (path, kind) == (f"/{SECRET}", "application/json")
    same = ("job", "name", "state", "steps", "tags", "weights_sha256")
    assert [body[key] for key in same] == [summary[key] for key in same]
    assert body["eval"]["top1"] == summary["eval"]["top1"]
    assert body["text"].startswith("lockstep job 2: SUCCEEDED") and name not in body["text"]
    assert "top-1" in body["text"] and "top-5" not in body["text"] and body["eval"]["top5"] == 1
    assert SECRET not in log + "".join(capfd.readouterr())


def test_a_redirect_is_not_followed_and_unknown_names_are_refused(start_cluster, receiver):
    receiver.answers = [307]
    start_cluster(f"--webhook=team={receiver.url}")
    job = write_job("job.yaml", webhook="team")
    assert 'none named "teem"; did you mean "team"' in refusal("submit", job, "--set=webhook=teem")
    assert SECRET not in refusal("submit", job, f"--set=webhook={receiver.url}")
    run("cancel", run_json("submit", job)["job"])
    logged(1, "gave up on the webhook team after 1 attempt: it answered 307")
    assert [body["state"] for _, _, body in receiver.calls] == ["CANCELLED"]
    for wrong in (receiver.url + "?a=b", f"team=file:///{SECRET}"):
        line = refusal("coordinator", "--listen=:0", "--http=:0", f"--webhook={wrong}")
        assert "--webhook" in line and SECRET not in line


def test_a_silent_server_holds_nothing_up_and_its_call_outlasts_a_restart(start_cluster, receiver):
    receiver.answers = [None]
    cluster = start_cluster(f"--webhook=slow={receiver.url}", f"--webhook=team={receiver.url}")
    run("cancel", run_json("submit", write_job("job.yaml", webhook="slow"))["job"])
    wait_until(lambda: receiver.calls)
    cluster.coordinator.stop(signal.SIGKILL)
    receiver.answers = [None]
    cluster.start_coordinator(cluster.coordinator.address)
    wait_until(lambda: len(receiver.calls) > 1)
    run("cancel", run_json("submit", write_job("job.yaml", webhook="team"))["job"])
    logged(2, "called the webhook team")
    assert cluster.coordinator.stop() == 0
    cluster.start_coordinator(cluster.coordinator.address)
    logged(1, "called the webhook slow")
    assert [body["job"] for _, _, body in receiver.calls].count("2") == 1


def test_a_local_run_calls_a_webhook_of_the_variable(receiver, monkeypatch):
    job = write_job("job.yaml", webhook="me")
    assert "LOCKSTEP_WEBHOOKS" in run("train", job, code=2).stderr
    monkeypatch.setenv("LOCKSTEP_WEBHOOKS", f"me={receiver.url}")
    weights = run_json("train", job)["weights_sha256"]
    assert [body["weights_sha256"] for _, _, body in receiver.calls] == [weights]
