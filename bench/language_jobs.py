"""The jobs on text that the benchmarks train, for lockstep and for transformers alike."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import yaml

# A sample's tokens, and its label or a label for each.
Sample = tuple[list[int], Any]

NAMES = ("distilgpt2", "smollm2_lora", "distilbert")


def text_file(name: str) -> Path:
    file = Path(os.environ.get("LOCKSTEP_DATA_DIR", ""), "text", name)
    if not file.exists():
        sys.exit(f"this needs $LOCKSTEP_DATA_DIR/text/{name}; docs/performance.md has the sources")
    return file


def seed_chats() -> list[list[dict[str, str]]]:
    chats = []
    for line in text_file("instructions/seed_tasks.jsonl").read_text().splitlines():
        task = json.loads(line)
        example = task["instances"][0]
        asked = f"{task['instruction']}\n\n{example['input']}".strip()
        turns = {"user": asked, "assistant": example["output"]}
        chats.append([{"role": role, "content": said} for role, said in turns.items()])
    return chats


def job_of(name: str, folder: Path) -> dict[str, Any]:
    """Its data may be written into the folder."""
    example = "text_classification" if name == "distilbert" else "chat_lora"
    job: dict[str, Any] = yaml.safe_load(Path(f"examples/{example}.yaml").read_text())
    if name == "distilbert":
        job["data"] |= {"path": str(text_file("sst2/train.tsv"))}
        job["data"] |= {"eval_path": str(text_file("sst2/dev.tsv"))}
    elif name == "distilgpt2":
        job |= {"model": {"pretrained": "distilbert/distilgpt2"}, "batch_size": 4}
        job["optimizer"]["lr"] = 5e-5
        job["data"] |= {"path": str(text_file("tinyshakespeare/input.txt"))}
    else:
        file = folder / "chats.jsonl"
        file.write_text("".join(json.dumps({"messages": it}) + "\n" for it in seed_chats()))
        job["data"] |= {"path": str(file), "holdout": 0}
    return job | {"device": "cpu", "eval": {"sample_tokens": 0}}


def samples_of(job: dict[str, Any], tokenizer: Any, key: str = "path") -> list[Sample]:
    file, size = Path(job["data"][key]), job["data"]["max_length"]
    if file.suffix == ".txt":
        ids = tokenizer(file.read_text(), verbose=False).input_ids
        return [(ids[i : i + size],) * 2 for i in range(0, len(ids) - size + 1, size)]
    if file.suffix == ".tsv":
        rows = [line.split("\t") for line in file.read_text().splitlines()]
        return [
            (tokenizer(text, truncation=True, max_length=size).input_ids, int(label))
            for text, label in rows
        ]
    samples: list[Sample] = []
    for chat in seed_chats():
        ids = tokenizer.apply_chat_template(chat, return_dict=False)
        asked = tokenizer.apply_chat_template(
            chat[:1], add_generation_prompt=True, return_dict=False
        )
        samples.append((ids[:size], ([-100] * len(asked) + ids[len(asked) :])[:size]))
    return samples
