version: 1
project: "default"
name: "job"
model:
  layers:
    - flatten: {start_dim: 1}
    - linear: {out_features: 3, bias: true}
data:
  synthetic: {shape: [1, 2, 2], classes: 3, samples: 8}
  shuffle: true
  drop_last: false
  skip_corrupt: false
  balanced: false
loss:
  kind: cross_entropy
  label_smoothing: 0
optimizer:
  kind: adam
  lr: 0.001
  weight_decay: 0
  betas: [0.9, 0.999]
  eps: 1.0e-08
schedule:
  kind: constant
epochs: 2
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
  keep: all
reproducible: true
start_epoch: 0
spot_checks: true
task: classification
