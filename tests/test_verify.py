"""A run's hashes, and `lockstep verify`."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tests.harness import ROOT, random_split, refusal, run, run_json, write_idx, write_job

SHORT = {"batch_size": 16, "steps_per_epoch": 5, "epochs": 7, "eval": {"every_epochs": 7}}
SAVING = {"checkpoint": {"every_steps": 12, "keep": "all"}}


def differs(*flags):
    report = run_json("verify", "run", *flags, code=1)
    assert not report["verified"]
    return report["same_until_step"], report["differs_at_step"], report["tensor"]


def test_the_chain_does_not_depend_on_how_the_job_was_run():
    job = write_job("job.yaml", **SHORT)
    whole = run_json("train", job)["state_hash"]
    assert len(whole) == 64
    for flags in (
        ["--workers=3"],
        ["--workers=2", "--servers=2"],
        ["--set=checkpoint.every_steps=3"],
    ):
        assert run_json("train", job, *flags)["state_hash"] == whole
    assert run_json("train", job, "--set=max_steps=13", "--out=run")["state_hash"] != whole
    assert run_json("train", job, "--resume=run")["state_hash"] == whole
    assert run_json("verify", "run")["state_hash"] == whole
    assert run_json("train", job, "--set=seed=1")["state_hash"] != whole


def test_any_stretch_is_repeated_from_the_checkpoint_before_it():
    run("train", write_job("job.yaml", **SHORT, **SAVING), "--workers=2", "--out=run")

    def stretch(*flags):
        report = run_json("verify", "run", *flags)
        return report["from_step"], report["same_until_step"], report["hashes"]

    # At steps 0 to 10, 20 and 30, and at the checkpoints of 12, 24 and 35.
    assert stretch() == (0, 35, 16)
    assert stretch("--steps=3") == (0, 3, 4)
    assert stretch("--from-step=13", "--steps=8") == (12, 24, 3)
    assert stretch("--from-step=35", "--threads=1") == (24, 35, 3)
    assert (
        "Steps 24 to 35 give the recorded states" in run("verify", "run", "--from-step=24").stdout
    )
    assert "hashes from step 0 to 35" in refusal("verify", "run", "--from-step=36")
    assert "is not a run's folder" in refusal("verify", "tmp")


def test_the_first_step_and_tensor_that_differ_are_named():
    job = write_job("job.yaml", **SHORT, **SAVING, schedule={"kind": "step", "step_size": 1})
    run("train", job, "--out=run")
    assert differs("--set=schedule.gamma=0.2") == (5, 6, "0.weight")
    assert differs("--set=seed=1") == (None, 0, "0.weight")
    groups = "--set=optimizer.groups=[{params: ['9.bias'], lr: 0.5}]"
    assert differs("--from-step=12", groups)[:2] == (12, 20)
    assert differs(groups) == (0, 1, "9.bias")
    text = run("verify", "run", groups, code=1).stdout
    assert "after step 1 differs from the recorded one, first in 9.bias" in text


def test_changed_files_fail():
    write_idx("data", random_split(40))
    run("train", write_job("job.yaml", **SHORT, data={"path": "data"}), "--out=run")
    shutil.copytree("run", "original")

    weights = load_file("run/model.safetensors")
    weights["3.bias"][7] *= 1.0000002
    save_file(weights, "run/model.safetensors")
    assert differs()[2] == "3.bias"
    shutil.copy("original/model.safetensors", "run")
    run("verify", "run")

    job = Path("run/job.yaml")
    job.write_text(job.read_text().replace("lr: 0.003", "lr: 0.004"))
    assert "optimizer.lr: from 0.003 to 0.004" in refusal("verify", "run", code=1)
    shutil.copy("original/job.yaml", "run")

    write_idx("data", random_split(40, seed=1))
    assert "but the checkpoint was trained on" in refusal("verify", "run", code=1)


def test_a_run_whose_settings_changed_at_a_resume_is_verified_with_each():
    job = write_job("job.yaml", **SHORT, checkpoint={"keep": 1})
    run("train", job, "--out=run", "--set=max_steps=12")
    run("train", job, "--resume=run", "--set=max_steps=23", "--set=optimizer.lr=0.01")
    summary = run_json("train", job, "--resume=run", "--set=optimizer.betas=[0.8, 0.9]")
    report = run_json("verify", "run")
    assert (report["from_step"], report["state_hash"]) == (0, summary["state_hash"])


def test_a_run_without_hashes_says_why():
    run("train", write_job("job.yaml", reproducible=False), "--out=run")
    assert "records no hashes, since" in refusal("verify", "run", code=1)
    assert "before lockstep 0.7.0" in refusal("verify", ROOT / "tests/formats/0.4.0/run", code=1)


def test_a_run_that_went_on_from_an_earlier_release_has_hashes_from_there():
    old = ROOT / "tests/formats/0.5.0"
    run("train", old / "job.yaml", "--resume", old / "step-2.safetensors", "--out=run")
    report = run_json("verify", "run")
    assert (report["from_step"], report["same_until_step"]) == (2, 4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_narrow_precisions_verify(precision):
    run("train", write_job("job.yaml", precision=precision), "--workers=2", "--out=run")
    assert run_json("verify", "run")["verified"]
