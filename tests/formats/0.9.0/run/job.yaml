version: 1
project: "default"
name: "job"
model:
  arch: mlp
  widths: [3]
data:
  path: "/srv/rows.csv"
  shuffle: true
  drop_last: false
  holdout: 0.2
  skip_corrupt: false
  balanced: false
  target: ["price"]
  table: "70f97578cef2ed983eb87cb28e58fc3a2a84e6f9e4ccdefc705fd5bcdc171537"
loss:
  kind: mse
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
  keep: all
reproducible: true
start_epoch: 0
spot_checks: true
task: regression
ema:
  decay: 0.9
  warmup: true
