version: 1
project: "default"
name: "small"
model:
  layers:
    - flatten: {start_dim: 1}
    - linear: {out_features: 4, bias: true}
data:
  synthetic: {shape: [1, 3, 3], classes: 4, samples: 50}
  shuffle: true
  drop_last: false
  threads: 1
  skip_corrupt: false
  balanced: false
loss:
  kind: cross_entropy
  label_smoothing: 0
optimizer:
  kind: sgd
  lr: 0.001
  weight_decay: 0
  momentum: 0
  nesterov: false
schedule:
  kind: constant
epochs: 4
eval:
  batch_size: 64
  every_epochs: 1
batch_size: 64
shard_size: 32
seed: 0
device: "cpu"
precision: fp32
workers:
  min: 1
  max: 1
sync:
  kind: allreduce
  mode: sync
  servers: 1
  compression:
    kind: none
log:
  track: true
checkpoint:
  every_steps: 2
  every_seconds: 600
  keep: 1
reproducible: true
start_epoch: 0
profile:
  enabled: true
  start_step: 2
  steps: 1
