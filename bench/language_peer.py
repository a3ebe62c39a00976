"""transformers' side of the benchmarks on text. It speaks as peer.py does, in real tokens."""

import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import yaml
from transformers.trainer_pt_utils import get_length_grouped_indices

from bench.language_jobs import Sample, samples_of

Batch = dict[str, torch.Tensor]


def padded(samples: list[Sample], pad_token: int = 0) -> Batch:
    ids, labels = zip(*samples, strict=True)

    def pad(rows: Any, value: int) -> torch.Tensor:
        return torch.tensor([[*row, *[value] * (max(map(len, ids)) - len(row))] for row in rows])

    return {
        "input_ids": pad(ids, pad_token),
        "attention_mask": pad([[1] * len(row) for row in ids], 0),
        "labels": torch.tensor(labels) if isinstance(labels[0], int) else pad(labels, -100),
    }


class Trainer:
    """With SDPA, fused AdamW, fp32 weights, and batches that are tokenised beforehand."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job, source = job, job["model"]["pretrained"]
        torch.manual_seed(job.get("seed", 0))
        causal = job.get("task") == "causal_lm"
        kind = (
            transformers.AutoModelForCausalLM
            if causal
            else transformers.AutoModelForSequenceClassification
        )
        self.model: Any = kind.from_pretrained(
            source, dtype=torch.float32, attn_implementation="sdpa"
        )
        self.model.config.use_cache = False
        if lora := job["model"].get("lora"):
            adapters = peft.LoraConfig(
                r=lora["r"], lora_alpha=lora["alpha"], target_modules=lora["targets"]
            )
            self.model = peft.get_peft_model(self.model, adapters)
        self.model.train()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        self.samples = samples_of(job, self.tokenizer)
        self.trained = [it for it in self.model.parameters() if it.requires_grad]
        settings = {key: job["optimizer"][key] for key in ("lr", "weight_decay")}
        self.optimizer = torch.optim.AdamW(self.trained, fused=True, **settings)

    def batches(self, grouped: bool) -> list[Batch]:
        size, lengths = self.job["batch_size"], [len(ids) for ids, _ in self.samples]
        order = (
            get_length_grouped_indices(lengths, size)
            if grouped
            else torch.randperm(len(lengths)).tolist()
        )
        batches = [
            padded([self.samples[i] for i in part]) for part in itertools.batched(order, size)
        ]
        return [batches[index] for index in torch.randperm(len(batches))]

    def step(self, batch: Batch, model: Any = None) -> None:
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, self.job.get("precision") == "bf16"):
            loss = (self.model if model is None else model)(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.trained, self.job["optimizer"]["clip_norm"])
        self.optimizer.step()


def main() -> None:
    torch.set_flush_denormal(True)
    torch.set_num_threads(int(sys.argv[2]))
    trainer = Trainer(yaml.safe_load(Path(sys.argv[1]).read_text()))

    def endless(grouped: bool) -> Iterator[Batch]:
        return itertools.cycle(trainer.batches(grouped))

    variants = {"eager": (endless(False), trainer.model)}
    if len({len(ids) for ids, _ in trainer.samples}) > 1:
        variants["grouped"] = (endless(True), trainer.model)
    elif sys.argv[3:] != ["eager"]:
        variants["compiled"] = (endless(False), torch.compile(trainer.model, dynamic=False))
    for batches, model in variants.values():
        trainer.step(next(batches), model)
    print(*variants, flush=True)
    for line in sys.stdin:
        name, seconds = line.split()
        batches, model = variants[name]
        start, tokens = time.perf_counter(), 0
        while time.perf_counter() < start + float(seconds):
            trainer.step(batch := next(batches), model)
            tokens += int(batch["attention_mask"].sum())
        print(tokens / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
