"""No way of ending a run loses what it has learnt."""

import json
from pathlib import Path

import pytest

from tests.harness import FOR_EVER, gets_further, result, run, run_json, write_job


@pytest.mark.full
def test_a_million_steps_of_a_tiny_model_end_with_their_weights_and_their_curve():
    job = write_job(
        "job.yaml",
        model={"layers": ["flatten", {"linear": 4}]},
        data={"synthetic": {"shape": [1, 2, 2], "classes": 4, "samples": 1_000_000}},
        optimizer={"lr": 0.001},
        batch_size=1,
        epochs=1,
        eval={"max_batches": 1},
        log={"every_steps": 100_000},
    )
    assert run_json("train", job, "--out=run", "--threads=1", timeout=200)["steps"] == 1_000_000
    assert Path("run/model.safetensors").exists()
    assert run("curves", "1", "--local").stdout.count("\n") > 1_000_000


def test_cancel_saves_first_unless_it_is_for_now(cluster):
    cluster.add("worker")
    job = write_job("job.yaml")
    for _ in range(2):
        run("submit", job, *FOR_EVER)
    gets_further("1")
    cancelled = run_json("cancel", "1")
    assert (cancelled["state"], cancelled["checkpoints"]) == ("CANCELLED", [cancelled["steps"]])
    run("fetch", "1", "--out=run", code=1)
    cut = (*FOR_EVER, f"--set=max_steps={cancelled['steps']}")
    assert result(run_json("train", job, *cut, "--resume=run")) == result(
        run_json("train", job, *cut)
    )
    gets_further("2")
    cancelled = run_json("cancel", "2", "--now")
    assert (cancelled["state"], cancelled["checkpoints"]) == ("CANCELLED", [])


def test_a_run_prunes_only_the_checkpoints_that_its_own_setting_made():
    job = write_job("job.yaml", checkpoint={"every_steps": 1, "keep": 2}, optimizer={"lr": 0})
    kept = run_json("train", job, "--set=checkpoint.keep=all", "--out=run")["checkpoints"]
    assert kept == list(range(1, 11))
    for epochs in (3, 4):
        later = set(run_json("train", job, f"--set=epochs={epochs}", "--resume=run")["checkpoints"])
        assert later >= {*kept, 5 * epochs - 1, 5 * epochs}
        # One more may be the best.
        assert len(later) <= len(kept) + 3
        assert len(list(Path("run/checkpoints").iterdir())) == len(later)


def test_a_kill_just_as_the_weights_appear_leaves_no_second_copy():
    finished = run_json("train", job := write_job("job.yaml"), "--out=run")
    summary = json.loads(Path("run/summary.json").read_text())
    unfinished = summary | {"state": "RUNNING", "weights_sha256": ""}
    Path("run/summary.json").write_text(json.dumps(unfinished))
    Path(f".lockstep-staging-{Path('run').stat().st_ino}-left").mkdir()
    done = run("train", job, "--out=run", "--json")
    assert result(json.loads(done.stdout)) == result(finished)
    assert "differ" not in done.stderr
    assert not [*Path("run").glob("model.earlier*"), *Path().rglob(".lockstep-*")]
