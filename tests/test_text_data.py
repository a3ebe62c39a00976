"""Text and records as people save them, and the tokens that they become."""

import csv
import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import yaml

from tests.harness import refusal, run, run_json
from tests.language import (
    chats,
    encode,
    labelled,
    save_model,
    sentences,
    write_records,
    write_text_job,
)

NOT_LEARNT = 1 << 31
ENTRY = np.dtype([("start", "<i8"), ("size", "<i4"), ("learnt", "<i4"), ("label", "<i4")])


def tokenised(job, path, *settings):
    """Each sample's tokens and label, from the cache."""
    cache = Path("cache/tokens")
    known = set(cache.glob("*"))
    run("evaluate", job, f"--set=data.path={path}", "--set=eval.max_batches=1", *settings)
    (folder,) = set(cache.glob("*")) - known
    tokens = np.fromfile(folder / "train-tokens.bin", "<u4")
    index = np.fromfile(folder / "train-index.bin", ENTRY)
    return [(tokens[it["start"] :][: it["size"]].tolist(), int(it["label"])) for it in index]


def write_table(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.mark.parametrize("family", ["gpt2", "mistral"])
def test_a_long_text_gives_the_windows_of_its_tokens_in_one_piece(family):
    _, tokenizer = save_model(family)
    lines = sentences(3000)
    # Blank lines, runs of spaces, and a long stretch without any.
    text = (
        "\n\n".join(lines[:1500]) + "  \n" + "\n".join(it.replace(" ", "") for it in lines[1500:])
    )
    Path("a.txt").write_text(text)
    Path("b.TXT.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    ids = tokenizer(text).input_ids
    due = [(ids[start : start + 48], 0) for start in range(0, len(ids) - 47, 48)]
    job = write_text_job(family, None, data={"path": "a.txt"})
    assert tokenised(job, "a.txt") == tokenised(job, "b.TXT.gz") == due


def test_chats_give_transformers_tokens_in_every_format():
    _, tokenizer = save_model("mistral")
    records = chats(9)
    job = write_text_job("mistral", records)
    due = []
    for ids, labels in (encode(tokenizer, it) for it in records):
        due.append(([a if b >= 0 else a | NOT_LEARNT for a, b in zip(ids, labels, strict=True)], 0))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "chats.parquet")
    Path("array.json").write_text(json.dumps(records, indent=1), "utf-16")
    write_table("chats.csv", [["Messages"], *([json.dumps(it["messages"])] for it in records)])
    Path("parts").mkdir()
    write_records("parts/1.jsonl", records[:4])
    write_records("parts/2.jsonl", records[4:])
    for path in ("records.jsonl", "chats.parquet", "array.json", "chats.csv", "parts"):
        assert tokenised(job, path) == due, path


def test_a_template_that_renders_only_the_last_reasoning_still_marks_every_answer():
    _, tokenizer = save_model("qwen3")
    tokenizer.save_pretrained("base")
    Path("base/chat_template.jinja").write_text(
        "{% for m in messages %}<s>{{ m.role }}:{% generation %}"
        "{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}"
        "{{ m.content }}</s>{% endgeneration %}{% endfor %}"
        "{% if add_generation_prompt %}<s>assistant:{% endif %}"
    )
    turns = zip(("user", "assistant") * 2, ("cat", "dog", "mat", "rug"), strict=True)
    job = write_text_job("qwen3", [{"messages": [{"role": a, "content": b} for a, b in turns]}])
    ((tokens, _),) = tokenised(job, "records.jsonl", "--set=data.max_length=96")
    assert (
        tokenizer.decode([it for it in tokens if it < NOT_LEARNT])
        == "dog</s><think></think>rug</s>"
    )


def test_a_template_that_moves_the_system_message_marks_only_the_answers():
    _, tokenizer = save_model("qwen3")
    # As Mistral's, it shows the system message only in a last turn that is the user's.
    Path("base/chat_template.jinja").write_text(
        "<s>{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[ "
        "{% if loop.last %}{{ messages[0].content }}: {% endif %}{{ m.content | trim }}]"
        "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
    )
    roles = ("system", *("user", "assistant") * 2)
    turns = zip(roles, ("good", "cat ", "cat", "mat", "cat"), strict=True)
    job = write_text_job("qwen3", [{"messages": [{"role": a, "content": b} for a, b in turns]}])
    assert "leaves the system message out of 1 of" in run("train", job).stderr
    (file,) = Path("cache/tokens").glob("*/train-tokens.bin")
    learnt = [it for it in np.fromfile(file, "<u4").tolist() if it < NOT_LEARNT]
    assert tokenizer.decode(learnt) == " cat</s> cat</s>"


def test_a_folder_trains_only_on_its_training_files():
    save_model("bert")
    Path("d").mkdir()
    for name, count in ("train", 9), ("validation", 4), ("test", 3):
        write_records(f"d/{name}.jsonl", labelled(count))
    job = write_text_job("bert", None, data={"path": "d"})
    said = run("train", job).stderr
    assert "9 samples for training and 4 for" in said and "is used: test.jsonl" in said

    # A competition's test set, whose ids are no labels.
    Path("d/validation.jsonl").unlink()
    write_records("d/test.jsonl", [{"id": 7, "text": "a cat"}])
    assert "left out test.jsonl, for lack of labels" in run("train", job).stderr

    Path("d/test.jsonl").unlink()
    Path("d/train.jsonl").rename("d/a.jsonl")
    write_records("d/the_train_robbery.jsonl", labelled(1))
    write_records("d/val.jsonl", labelled(3))
    write_records("d/test_public.jsonl", labelled(4))
    assert "10 samples for training and 3 for" in run("train", job).stderr

    for name in "the_train_robbery", "val", "test_public":
        Path(f"d/{name}.jsonl").unlink()
    write_records("d/b.jsonl", labelled(2))
    said = run("train", job, "--set=data.eval_path=d/b.jsonl").stderr
    assert "9 samples for training and 2 for" in said


def test_targets_of_both_splits_keep_the_numbers_that_checkpoints_have():
    save_model("bert")
    for name, values in ("train", (1, 2, 3, 1)), ("val", (3, 4, 2)):
        write_records(f"{name}.jsonl", [{"text": "a cat", "label": it} for it in values])
    data = {"path": "train.jsonl", "eval_path": "val.jsonl"}
    run("train", write_text_job("bert", None, data=data, task="regression"))
    (manifest,) = Path("cache").rglob("tokens.json")
    assert [float(it) for it in json.loads(manifest.read_text())["classes"]] == [3, 4, 2, 1]


def test_later_files_are_read_by_the_training_files_headings():
    save_model("bert")
    rows = [[it, "ab"[i % 2]] for i, it in enumerate(sentences(8))]
    write_table("train.csv", [["Query", "intent"], *rows, ["a dog", "rare"]])
    url = "http://example.com/a/long/address"
    write_table("val.csv", [["url", "intent", "query"], [url, "a", "a cat"]])
    job = write_text_job("bert", None, data={"path": "train.csv", "eval_path": "val.csv"})
    assert "9 samples for training and 1 for" in run("train", job, "--out=run").stderr
    inputs = json.loads(Path("run/inputs.json").read_text())
    assert (inputs["classes"], inputs["text_column"]) == (["a", "b", "rare"], "query")

    write_table("one.csv", [["query"], ["a cat"]])
    write_table("two.csv", [["url", "query"], [url, "a cat"]])
    answers = run_json("predict", "run", "one.csv", "two.csv", "--text=a cat")
    assert [it["probability"] for it in answers] == [answers[-1]["probability"]] * 3
    write_records("other.jsonl", [{"url": url, "title": "a cat"}])
    assert 'has no column "query"' in refusal("predict", "run", "other.jsonl")


def test_a_table_gives_the_same_samples_however_it_was_saved():
    _, tokenizer = save_model("bert")
    records = [*labelled(12), {"text": 'a "good" film; or, bad', "label": 1}]
    records.append({"text": " ".join(["cat"] * 80), "label": 0})
    job = write_text_job("bert", records)
    due = [encode(tokenizer, it) for it in records]
    rows = [[it["text"], it["label"]] for it in records]
    spaced = [["Reviews", ""], [], [" Text", "LABEL "], *rows[:5], ["", ""], *rows[5:], []]
    Path("raw.tsv").write_text("".join(f"{text}\t{label}\n" for text, label in rows))
    numbered = [[index, label * 1.0, text] for index, (text, label) in enumerate(rows)]
    for path, *settings in (
        ["records.jsonl"],
        ["raw.tsv"],
        [write_table("excel.csv", spaced, "utf-8-sig", delimiter=";")],
        [write_table("unicode.tsv", [["review", "stars"], *rows], "utf-16", delimiter="\t")],
        [write_table("pandas.csv", [["", "label", "sentence"], *numbered])],
        [write_table("bare.csv", numbered), "--set=data.text=2", "--set=data.target=1"],
        [
            write_table("own.csv", [["id", "y", "Body"], *numbered]),
            "--set=data={path: own.csv, text: body, target: y, max_length: 48}",
        ],
    ):
        assert tokenised(job, path, *settings) == due, path


GOOD = '{"text": "the cat"}\n'


@pytest.mark.parametrize(
    ("family", "name", "contents", "cause"),
    [
        ("gpt2", "a.jsonl", GOOD + '\n{"text": "cat"\n', "a.jsonl: line 3: is not JSON"),
        ("gpt2", "a.jsonl", GOOD + '{"q": 1}', "line 2: needs text, messages, or prompt"),
        ("gpt2", "a.jsonl", GOOD + '{"prompt": "a"}', 'line 2: has no "completion"'),
        ("gpt2", "a.jsonl", GOOD + '{"messages": [{"role": "user"}]}', "line 2: message 1 needs"),
        ("gpt2", "a.jsonl", GOOD + '{"text": "\\ud800"}', "line 2: has half of a surrogate"),
        ("gpt2", "a.jsonl", GOOD + "[" * 100_000, "line 2: is nested too deeply"),
        ("gpt2", "a.jsonl", '{"prompt": "a", "completion": ""}', "no record has anything to learn"),
        ("gpt2", "a.jsonl", '{"messages": [{"role": "user", "content": "a"}]}', "no message has"),
        ("gpt2", "a.jsonl", '{"messages": [{"role": "assistent", "content": "a"}]}', "only the"),
        ("gpt2", "a.jsonl", '{"messages": [{"role": "User:", "content": "a"}]}', 'mean "user"'),
        ("gpt2", "a.jsonl", '{"instruction": "a", "output": "b"}', "is in Alpaca's format"),
        ("gpt2", "a.txt", b"the cat\ncaf\xe9\n", "a.txt: line 2: is not UTF-8"),
        ("gpt2", "a.txt", "", "a.txt: has no text"),
        ("gpt2", "a.parquet", "PAR1", "cannot be read as Parquet"),
        ("gpt2", "a.docx", "", "is not a .txt, .jsonl"),
        ("bert", "a.csv", "text,label\ncat,0\ndog,\nmat,1\n", 'a.csv: line 3: has no "label"'),
        ("bert", "a.csv", "text,label\ncat,0\ndog,mat,1\nrug,1\n", "line 3: has 3 cells"),
        ("bert", "a.csv", 'text,label\ncat,0\n"dog,1\nrug,1\n', "line 3: its quotes do not match"),
        ("bert", "a.csv", "text,a,b\ncat,0,1\n", "needs data.target to name a column"),
        ("bert", "a.csv", "text,label\ncat,x\ndog,x\n", "has only one class"),
    ],
    ids=lambda it: str(it)[:24],
)
def test_a_bad_record_is_named_by_file_and_line(family, name, contents, cause):
    save_model(family)
    Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    assert cause in refusal("train", write_text_job(family, None, data={"path": name}))
    assert not list(Path("cache/tokens").glob("*"))


def test_the_work_is_done_once_for_the_same_contents(monkeypatch):
    save_model("llama")
    long = " ".join(["cat dog"] * 40)
    job = write_text_job("llama", [*chats(5), {"text": long}, {"prompt": long, "completion": " a"}])
    first = run("train", job, "--json")
    assert "2 were cut to 48 and 1 have no token to train on" in first.stderr

    monkeypatch.setenv("LOCKSTEP_PYTHON", "/nowhere/python")
    Path("records.jsonl").rename("moved.jsonl")
    again = run_json("train", job, "--set=data.path=moved.jsonl")
    assert again["weights_sha256"] == json.loads(first.stdout)["weights_sha256"]
    write_records("records.jsonl", chats(6))
    assert "pip install 'tokenizers<1' jinja2 pyarrow" in refusal("train", job)

    bare = Path("bare")
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    monkeypatch.setenv("LOCKSTEP_PYTHON", str(bare.absolute()))
    assert "lacks jinja2" in refusal("train", job)


def test_held_out_records_are_never_trained_on_and_the_shard_size_follows_the_length():
    save_model("bert")
    job = write_text_job("bert", labelled(103), batch_size=103, optimizer={"lr": 0})
    spec = yaml.safe_load(Path(job).read_text())
    del spec["shard_size"], spec["data"]["holdout"]
    Path(job).write_text(yaml.safe_dump(spec))
    split = run_json("train", job, "--out=run")
    whole = run_json("evaluate", job, "--set=data.holdout=0")["eval"]
    assert (split["eval"]["samples"], whole["samples"]) == (10, 103)
    assert 93 * split["train_loss"] + 10 * split["eval"]["loss"] == pytest.approx(
        103 * whole["loss"], 1e-5
    )
    assert run_json("evaluate", job, "--set=data.holdout_seed=1")["eval"] != split["eval"]
    # A sample has about ten tokens.
    assert yaml.safe_load(Path("run/job.yaml").read_text())["shard_size"] in (35, 52)
    assert run_json("evaluate", "run")["eval"] == split["eval"]
    records = Path(spec["data"]["path"])
    records.write_text("\n".join(records.read_text().splitlines()[::-1]))
    assert "data.path: has changed since the run" in refusal("evaluate", "run")


def test_a_label_that_is_spelt_in_two_ways_never_becomes_two_classes():
    save_model("bert")

    def job(*labels):
        return write_text_job("bert", [{"text": "a cat", "label": it} for it in labels])

    plain = run_json("train", job("caf\u00e9", "no", "caf\u00e9", "no"))
    mixed = run_json("train", job("caf\u00e9", "no", "cafe\u0301", "\uff4e\uff4f"))
    assert mixed["weights_sha256"] == plain["weights_sha256"]
    for other in ("No", "no."):
        assert f'"no" and "{other}" differ only' in refusal("train", job("yes", "no", other))
