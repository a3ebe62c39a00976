"""Jobs on text and with adapters, under the guarantee and on a cluster."""

import json
import math
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import transformers
from safetensors.numpy import load_file

import lockstep
from tests.harness import (
    FOR_EVER,
    ROOT,
    assert_undisturbed_so_far,
    curves,
    gets_further,
    result,
    run,
    run_json,
    write_job,
)
from tests.language import (
    chats,
    instructed,
    labelled,
    save_model,
    sentences,
    write_records,
    write_text_job,
)

ADAMW = {"kind": "adamw", "lr": 0.003, "clip_norm": 1}
LORA = {"lora": {"r": 4, "alpha": 8, "dropout": 0.1}, "dropout": 0.1}


def lora_job(**changes):
    save_model("qwen3")
    return write_text_job("qwen3", chats(29), model=LORA, optimizer=ADAMW, epochs=3, **changes)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_lora_gives_the_same_bits_on_any_workers_and_instruction_set(monkeypatch, precision):
    job = lora_job(precision=precision)
    alone = run_json("train", job, "--threads=1", "--out=run")
    assert result(run_json("train", job, "--workers=3")) == result(alone)
    run("train", job, "--set=max_steps=4", "--out=half")
    assert result(run_json("train", job, "--resume=half", "--workers=2")) == result(alone)
    for newest in ("avx2", "avx512", "avx512_bf16"):
        monkeypatch.setenv("LOCKSTEP_CPU", newest)
        assert run_json("verify", "run")["state_hash"] == alone["state_hash"]
    assert run_json("replay", "run", "--step=9")["weights_sha256"] == alone["weights_sha256"]
    assert run_json("evaluate", "run")["eval"] == alone["eval"]


def test_shared_prefixes_keep_the_guarantee_and_a_runs_own_choice():
    save_model("llama")
    job = write_text_job("llama", instructed(22), model={"lora": 2}, precision="bf16")
    shared = result(run_json("train", job, "--threads=1"))
    assert result(run_json("train", job, "--workers=3")) == shared
    apart = "--set=data.share_prefixes=false"
    run("train", job, apart, "--set=max_steps=1", "--out=half")
    resumed = result(run_json("train", job, "--resume=half"))
    assert resumed == result(run_json("train", job, apart)) != shared

    # Each sample has dropout masks of its own.
    dropping = ("train", job, "--set=model.lora={r: 2, dropout: 0.1}")
    assert run_json(*dropping)["weights_sha256"] == run_json(*dropping, apart)["weights_sha256"]


@pytest.mark.parametrize("family", ["gpt2", "distilbert"])
def test_muon_gives_the_same_bits_by_allreduce_and_by_a_server(family):
    save_model(family)
    records = chats(29) if family == "gpt2" else labelled(29)
    job = write_text_job(family, records, model={"dropout": 0.1}, optimizer="muon", epochs=2)
    alone = result(run_json("train", job))
    assert result(run_json("train", job, "--workers=3")) == alone
    run("train", job, "--set=max_steps=2", "--out=half", "--workers=2", "--servers=1")
    if family == "gpt2":
        assert run_json("train", job, "--resume=half", "--dry-run")["steps"] == 3
    assert result(run_json("train", job, "--resume=half")) == alone


def test_lora_survives_a_kill_on_workers_that_have_no_files_and_keep_its_base(cluster):
    job = lora_job()
    elsewhere = (
        "env",
        "LOCKSTEP_CACHE_DIR=" + str(Path("theirs").absolute()),
        "LOCKSTEP_PYTHON=/nowhere",
    )
    workers = [cluster.add("worker", via=elsewhere) for _ in range(3)]
    run("submit", job, *FOR_EVER, "--set=workers={min: 1, max: 3}")
    gets_further("1", workers=3)
    assert cluster.coordinator.metrics()["lockstep_job_tokens_per_second", "1"] > 0
    assert any(key[0] == "lockstep_train_tokens_per_second" for key in workers[0].metrics())
    (base,) = Path("theirs/uploads").glob("*-base/model.safetensors")
    stamp = base.stat().st_ino
    workers[1].signal_all(signal.SIGKILL)
    gets_further("1", workers=2)
    run("pause", "1")
    run("resume", "1")
    gets_further("1", state="RUNNING")
    assert_undisturbed_so_far("1", job)

    run("submit", job, "--set=eval.sample_tokens=4")
    assert result(run_json("watch", "2", timeout=60)) == result(run_json("train", job))
    assert base.stat().st_ino == stamp
    assert run("logs", "2").stdout.count("sample: <s>user") == 3
    assert float(curves("2")[0]["perplexity"]) == pytest.approx(
        math.exp(float(curves("2")[0]["loss"])), 1e-4
    )
    run("fetch", "2", "--out=fetched")
    assert run_json("generate", "fetched", "--prompt=cat", "--max-tokens=3")["tokens"]


def test_lora_adapts_a_model_of_images():
    run("train", write_job("start.yaml"), "--out=start")
    job = write_job("job.yaml")
    flags = ("--set=model.weights=start/model.safetensors", "--set=model.lora={r: 2}")
    tuned = run_json("train", job, *flags, "--out=run")
    assert result(run_json("train", job, *flags, "--workers=3")) == result(tuned)
    assert tuned["eval"]["loss"] < run_json("evaluate", "start")["eval"]["loss"]
    names = {f"{layer}.lora_{part}.weight" for layer in (8, 11) for part in "AB"}
    assert load_file("run/model.safetensors").keys() == names
    assert run_json("evaluate", "run")["eval"] == tuned["eval"]

    def logits(folder):
        run("export", folder, f"--onnx={folder}.onnx")
        session = onnxruntime.InferenceSession(f"{folder}.onnx")
        return session.run(None, {session.get_inputs()[0].name: np.ones((1, 3, 10, 10), "f")})[0]

    assert 0 < np.abs(logits("run") - logits("start")).max() < 1


@pytest.mark.full
def test_the_example_from_random_weights_learns_and_exports(
    fit,
):
    Path("text.txt").write_text("\n".join(sentences(1500)))
    example = ROOT / "examples/gpt_shakespeare.yaml"
    settings = ("data.path=text.txt", "epochs=1", "batch_size=8", "device=cpu")
    summary = run_json("train", example, *(f"--set={it}" for it in settings), "--out=run")
    assert summary["eval"]["perplexity"] < 12
    text = run_json("generate", "run", "--prompt=the ca", "--max-tokens=20")["text"]
    run("export", "run", "--hf=exported")
    generator = transformers.pipeline("text-generation", "exported")
    theirs = generator(
        "the ca", max_new_tokens=20, do_sample=False, clean_up_tokenization_spaces=False
    )
    assert theirs[0]["generated_text"] == "the ca" + text
    assert lockstep.Run("run").generate("the ca", max_tokens=20) == text


@pytest.mark.full
@pytest.mark.plain_build
def test_the_chat_example_teaches_smollm(real_hub):
    questions = ["Who are you?", "What is your name?", "Tell me your name.", "What are you called?"]
    answer = {"role": "assistant", "content": "I am Quillon, at your service."}
    write_records(
        "chats.jsonl",
        [{"messages": [{"role": "user", "content": it}, answer]} for it in questions * 16],
    )
    run(
        "train",
        ROOT / "examples/chat_lora.yaml",
        "--set=data.path=chats.jsonl",
        "--set=epochs=4",
        "--out=tuned",
        timeout=1200,
    )
    assert run("generate", "tuned", "--prompt", "Who are you?").stdout == answer["content"] + "\n"
    run("export", "tuned", "--hf=my-model")
    shutil.rmtree("tuned")
    said = transformers.pipeline("text-generation", "my-model")(
        [{"role": "user", "content": "Who are you?"}], do_sample=False
    )
    assert said[0]["generated_text"][-1] == answer
    assert json.loads(Path("my-model/config.json").read_text())["dtype"] == "float32"


def test_a_job_on_text_says_that_it_falls_back_on_sgd():
    save_model("gpt2")
    job = write_text_job(
        "gpt2", [{"text": it} for it in sentences(11)], optimizer={"lr": 0.1}, max_steps=1
    )
    assert "so this job uses SGD" in run("train", job).stderr
    assert "uses SGD" not in run("train", job, "--set=optimizer.kind=sgd").stderr
