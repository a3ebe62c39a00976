"""Language models, beside transformers and PEFT."""

import copy
import json
import math
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.harness import refusal, run, run_json
from tests.language import (
    DECODERS,
    ENCODERS,
    FAMILIES,
    batch_of,
    chats,
    instructed,
    labelled,
    load_model,
    save_model,
    sentences,
    write_text_job,
)


def records_for(family):
    if family in ENCODERS:
        return labelled(11)
    pairs = zip(sentences(3, 1), sentences(3, 2), strict=True)
    completions = [{"prompt": a, "completion": " " + b} for a, b in pairs]
    # The last is cut, and the one before it then has nothing left to learn.
    long = " ".join(["cat dog"] * 40)
    cut = [{"prompt": long, "completion": " sat"}, {"text": long}]
    return [*chats(4), *completions, *({"text": it} for it in sentences(2, 3)), *cut]


def step(model, batch):
    """Returns the loss."""
    loss = model(**batch).loss
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.5).step()
    return loss.item()


def assert_same_update(before, theirs, ours, tolerance=1e-3):
    for name, got in ours.items():
        due = theirs[name] - before[name]
        # A key's bias has no gradient but for rounding.
        assert (got - theirs[name]).norm() <= tolerance * due.norm() + 2e-6, name


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_takes_transformers_step_and_loads_there_again(family):
    dtype = {"llama": torch.bfloat16, "qwen2": torch.float16}.get(family, torch.float32)
    shard = "20KB" if family == "mistral" else "1GB"
    model, tokenizer = save_model(family, dtype=dtype, shard=shard)
    records = records_for(family)
    summary = run_json("train", write_text_job(family, records), "--out=run")

    before, batch = copy.deepcopy(model.state_dict()), batch_of(tokenizer, records)
    assert summary["train_loss"] == pytest.approx(step(model, batch), 1e-5)
    assert summary["eval"]["loss"] == pytest.approx(model(**batch).loss.item(), 1e-4)
    tokens = summary["tokens_per_second"] / summary["samples_per_second"] * len(records)
    assert tokens == pytest.approx(batch["attention_mask"].sum().item())
    if family in DECODERS:
        assert summary["eval"]["perplexity"] == pytest.approx(math.exp(summary["eval"]["loss"]))

    # The run's folder needs nothing of its source.
    shutil.rmtree("base")
    run("export", "run", "--hf=exported")
    assert_same_update(before, model.state_dict(), load_model(family, "exported").state_dict())
    again = tokenizers_of("exported")
    assert again.encode("the cat sat").ids == tokenizer("the cat sat").input_ids


@pytest.mark.parametrize("family", ["gpt2", "qwen2"])
def test_prompts_that_share_their_start_take_transformers_step(family):
    model, tokenizer = save_model(family)
    records = [*instructed(9), {"text": "the cat sat"}, {"prompt": "a " * 60, "completion": "dog"}]
    job = write_text_job(family, records)
    shared = run_json("train", job, "--out=run")
    apart = run_json("train", job, "--set=data.share_prefixes=false")
    assert shared["weights_sha256"] != apart["weights_sha256"]

    before, batch = copy.deepcopy(model.state_dict()), batch_of(tokenizer, records)
    assert shared["train_loss"] == pytest.approx(step(model, batch), 1e-5)
    assert shared["eval"]["loss"] == pytest.approx(model(**batch).loss.item(), 1e-4)
    assert_same_update(before, model.state_dict(), load_file("run/model.safetensors"))


def tokenizers_of(folder):
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder).backend_tokenizer


@pytest.mark.parametrize("family", DECODERS)
def test_greedy_generation_gives_transformers_tokens(family):
    model, tokenizer = save_model(family)
    job = write_text_job(family, None, data={"path": "unused.txt"})
    prompt = sentences(1, 5, 30)[0]
    chat = [{"role": "user", "content": prompt}]
    as_chat = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    ids, flags = (as_chat, ()) if family == "llama" else (tokenizer(prompt).input_ids, ("--raw",))
    ones = torch.ones(1, len(ids))
    due = model.generate(
        torch.tensor([ids]), attention_mask=ones, max_new_tokens=24, do_sample=False
    )
    due = [it for it in due[0, len(ids) :].tolist() if it != tokenizer.eos_token_id]
    got = run_json("generate", job, "--prompt", prompt, "--max-tokens=24", *flags)
    assert got["tokens"] == due and len(due) > 8
    whole = tokenizer.decode(ids + due, skip_special_tokens=True)
    assert whole == tokenizer.decode(ids, skip_special_tokens=True) + got["text"]


def test_generation_streams_samples_by_its_seed_and_keeps_to_the_positions():
    _, tokenizer = save_model("llama", max_position_embeddings=400, eos_token_id=None)
    tokenizer.save_pretrained("base")
    job = write_text_job("llama", None, data={"path": "unused.txt"})
    sampled = ("generate", job, "--prompt=the cat", "--temperature=1.5", "--max-tokens=40")
    first = run_json(*sampled)
    assert first == run_json(*sampled) != run_json(*sampled, "--seed=1")
    streamed = run(*sampled).stdout
    assert [it for it in streamed if it.isalpha()] == [it for it in first["text"] if it.isalpha()]
    assert not any(ord(it) < 32 and it not in "\n\t" for it in streamed)

    # This prompt takes two pieces, and leaves room for a few tokens.
    prompt = " ".join(sentences(60))
    ids = tokenizer(prompt).input_ids[:390]
    prompt = tokenizer.decode(ids)
    model = load_model("llama", "base")
    due = model.generate(torch.tensor([ids]), max_new_tokens=10, do_sample=False)[0, 390:].tolist()
    got = run_json("generate", job, "--raw", "--prompt", prompt)
    assert (got["tokens"], got["finish_reason"]) == (due, "length")
    assert "positions for 400" in refusal("generate", job, "--prompt", 2 * prompt)


@pytest.mark.parametrize("family", ENCODERS)
def test_a_classifier_gives_transformers_logits_and_names_its_classes(family):
    model, tokenizer = save_model(family)
    records = labelled(11)
    job = write_text_job(family, records)
    run("evaluate", job, "--logits=logits.safetensors")
    due = model(**batch_of(tokenizer, records)).logits.float()
    torch.testing.assert_close(load_file("logits.safetensors")["logits"], due)

    Path("texts.txt").write_text(f"{records[0]['text']}\n\n{records[1]['text']}\n")
    got = run_json("predict", job, "texts.txt", "--text", records[2]["text"])
    assert [it["file"] for it in got] == ["texts.txt:1", "texts.txt:3", records[2]["text"]]
    assert [int(it["class"]) for it in got] == due[:3].argmax(1).tolist()
    assert [it["probability"] for it in got] == pytest.approx(
        due[:3].softmax(1).amax(1).tolist(), 1e-5
    )


def test_a_pretraining_head_gives_way_to_one_for_the_named_classes():
    model, _ = save_model("bert")
    masked = transformers.BertForMaskedLM(model.config)
    masked.save_pretrained("base")
    # As in BERT's own file.
    old = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}
    tensors = load_file("base/model.safetensors")
    for new, name in old.items():
        tensors = {key.replace(new, name): it for key, it in tensors.items()}
    save_file(tensors, "base/model.safetensors")
    texts = sentences(40, longest=4)
    records = [{"text": it, "label": "yes" if "cat" in it else "no"} for it in texts]
    job = write_text_job("bert", records, optimizer={"kind": "adamw", "lr": 0.003}, epochs=25)
    done = run("train", job, "--out=run")
    assert "lack bert.pooler.dense.weight" in done.stderr and "2 classes: no (" in done.stderr
    cat = next(it["text"] for it in records if it["label"] == "yes")
    assert run_json("predict", "run", "--text", cat)[0]["class"] == "yes"
    assert run_json("evaluate", "run")["eval"]["top1"] == 1
    run("export", "run", "--hf=exported")
    assert load_model("bert", "exported").config.id2label == {0: "no", 1: "yes"}


@pytest.mark.parametrize(
    ("family", "targets"),
    [("llama", ["q_proj", "v_proj"]), ("gpt2", []), ("distilbert", ["q_lin"]), ("bert", ["value"])],
)
def test_lora_takes_pefts_step_and_exports_both_ways(family, targets):
    model, tokenizer = save_model(family)
    records = records_for(family)
    lora = {"r": 3, "alpha": 12} | ({"targets": targets} if targets else {})
    job = write_text_job(family, records, model={"lora": lora})
    # The first step moves only the up projections, so the second is the one to compare.
    run("train", job, "--out=run")
    run("export", "run", "--hf=first", "--adapter")
    run("train", job, "--set=epochs=2", "--resume=run")
    run("export", "run", "--hf=second", "--adapter")
    run("export", "run", "--hf=merged")

    adapted = peft.PeftModel.from_pretrained(model, "first", is_trainable=True).double()
    before, batch = (
        copy.deepcopy(peft.get_peft_model_state_dict(adapted)),
        batch_of(tokenizer, records),
    )
    step(adapted, batch)
    ours = load_file("second/adapter_model.safetensors")
    theirs = peft.get_peft_model_state_dict(adapted)
    assert ours.keys() == theirs.keys()
    assert_same_update(before, theirs, ours)
    merged = load_model(family, "merged")
    torch.testing.assert_close(merged(**batch).logits, adapted(**batch).logits, atol=2e-4, rtol=0)

    trained = {name.removeprefix("base_model.model.") for name in ours}
    assert load_file("run/model.safetensors").keys() == trained
    (*_, checkpoint) = sorted(Path("run/checkpoints").glob("*.safetensors"))
    assert load_file(checkpoint).keys() == trained


def test_a_base_model_that_learnt_chats_ends_its_answer_here_and_in_transformers():
    _, tokenizer = save_model("llama", eos_token_id=1)
    # As in DeepSeek's byte-level models.
    config = Path("base/tokenizer_config.json")
    wrong = {"tokenizer_class": "LlamaTokenizerFast"}
    config.write_text(json.dumps(json.loads(config.read_text()) | wrong))
    chat = [{"role": "user", "content": "the cat"}, {"role": "assistant", "content": "sat"}]
    optimizer = {"kind": "adamw", "lr": 0.02}
    job = write_text_job("llama", [{"messages": chat}] * 2, optimizer=optimizer, epochs=60)
    run("train", job, "--out=run", "--set=eval.every_epochs=60")
    assert run_json("generate", "run", "--prompt=the cat")["text"] == "sat"
    run("export", "run", "--hf=exported")
    assert transformers.GenerationConfig.from_pretrained("exported").eos_token_id == [1, 2]
    theirs = transformers.AutoTokenizer.from_pretrained("exported")
    assert theirs("the cat sat").input_ids == tokenizer("the cat sat").input_ids


def test_adapters_refuse_another_base():
    save_model("llama")
    job = write_text_job("llama", chats(11), model={"lora": 2})
    run("train", job, "--out=run")
    (checkpoint,) = Path("run/checkpoints").glob("*.safetensors")
    run("export", "run", "--hf=adapter", "--adapter", f"--set=model.weights={checkpoint}")
    named = json.loads(Path("adapter/adapter_config.json").read_text())["base_model_name_or_path"]
    assert Path(named).samefile("base")
    shutil.copytree("base", "moved")
    save_model("llama", dtype=torch.bfloat16)
    assert "not those that the run's adapters" in refusal("generate", "run", "--prompt=a")
    resumed = run("train", job, "--resume=run", "--set=epochs=2", code=2)
    assert "not those that the checkpoint's adapters" in resumed.stderr
    run("generate", "run", "--prompt=a", "--max-tokens=2", "--set=model.pretrained=moved")


@pytest.mark.parametrize(
    ("family", "precision", "tolerance"),
    [("qwen3", "bf16", 0.15), ("gpt2", "fp16", 0.02), ("roberta", "bf16", 0.15)],
)
def test_a_narrow_precision_stays_close(family, precision, tolerance):
    model, tokenizer = save_model(family)
    records = records_for(family)
    job = write_text_job(family, records, precision=precision, loss_scale=256)
    run("train", job, "--out=run")
    before = copy.deepcopy(model.state_dict())
    step(model, batch_of(tokenizer, records))
    ours, theirs = load_file("run/model.safetensors"), model.state_dict()
    error = torch.cat([(it - theirs[name]).flatten() for name, it in ours.items()]).norm()
    update = torch.cat([(before[name] - theirs[name]).flatten() for name in ours]).norm()
    assert 1e-4 * update < error < tolerance * update


def test_muon_takes_pytorchs_steps():
    model, tokenizer = save_model("llama")
    records = chats(11)
    settings = {"lr": 0.01, "weight_decay": 0.1}
    optimizer = {"kind": "muon", "clip_norm": 0.5, "eps": 1e-4} | settings
    run("train", write_text_job("llama", records, optimizer=optimizer, epochs=3), "--out=run")

    before, batch = copy.deepcopy(model.state_dict()), batch_of(tokenizer, records)
    hidden = {it for name, it in model.named_parameters() if it.dim() == 2 and ".layers." in name}
    rest = [it for it in model.parameters() if it not in hidden]
    muon = torch.optim.Muon(list(hidden), adjust_lr_fn="match_rms_adamw", **settings)
    adamw = torch.optim.AdamW(rest, eps=1e-4, **settings)
    for _ in range(3):
        model.zero_grad()
        model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        muon.step()
        adamw.step()
    # PyTorch orthogonalises in bf16.
    assert_same_update(before, model.state_dict(), load_file("run/model.safetensors"), 0.06)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma2"}, 'model_type: "gemma2" is not supported'),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping: is not supported"),
        ({"hidden_act": "relu2"}, 'hidden_act: "relu2" is not supported'),
        ({"rope_parameters": {"rope_type": "yarn"}}, 'rope_parameters.rope_type: "yarn" is not'),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor: 0.5 is not supported"),
        ({"quantization_config": {"bits": 4}}, "quantization_config: is not supported"),
        ({"num_key_value_heads": 3}, "num_key_value_heads: must divide"),
        ({"hidden_size": "24"}, "hidden_size: must be a whole number"),
        ({"num_hidden_layers": 10**6}, "is over the limits"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(changes, cause):
    save_model("llama")
    config = Path("base/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    line = refusal("train", write_text_job("llama", chats(4)))
    assert "model.pretrained" in line and f"config.json: {cause}" in line


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("task=classification", "needs `task: causal_lm`"),
        ("data.max_length=97", "has positions for 96 tokens"),
        ("model.lora.targets=[q_prj]", 'did you mean "q_proj"'),
        ("model.pretrained=nowhere", "neither a folder nor a repository"),
        ("data.mixup=1", "data.mixup: does not apply"),
        ("checkpoint.best_by=top1", "is not one of the model's metrics"),
    ],
)
def test_a_job_that_does_not_suit_its_model_is_refused(setting, cause):
    save_model("llama")
    assert cause in refusal("train", write_text_job("llama", chats(4)), "--set", setting)
