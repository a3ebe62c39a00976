task: causal_lm
model: {pretrained: base, tokenizer: bytes, lora: 2}
data: {path: pairs.jsonl, holdout: 0.25}
optimizer: muon
epochs: 4
checkpoint: {every_steps: 2, keep: all}
device: cpu
