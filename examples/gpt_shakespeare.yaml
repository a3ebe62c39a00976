# Trains a small byte-level GPT from scratch on any text file.
#
#   lockstep train examples/gpt_shakespeare.yaml --set data.path=shakespeare.txt --out bard
#   lockstep generate bard --prompt "ROMEO:" --temperature 0.8
task: causal_lm
model:
  config: gpt_shakespeare.json
  tokenizer: bytes
data:
  path: shakespeare.txt
  max_length: 128
optimizer: {kind: muon, lr: 4.0e-3, clip_norm: 1, no_decay: [1d]}
schedule: cosine
batch_size: 32
epochs: 3
