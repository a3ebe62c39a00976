version: 1
project: "default"
name: "Words"
model:
  program: "/srv/run/fit-inputs/c7cae4697966bdf5/program.safetensors"
data:
  path: "/srv/run/fit-inputs/c7cae4697966bdf5/data"
  shuffle: true
  drop_last: false
  threads: 1
  skip_corrupt: false
  balanced: false
loss:
  kind: cross_entropy
  label_smoothing: 0
optimizer:
  kind: rmsprop
  lr: 0.01
  weight_decay: 0
  momentum: 0
  eps: 1.0e-08
  alpha: 0.99
  centered: false
schedule:
  kind: constant
epochs: 2
eval:
  batch_size: 4
  every_epochs: 1
batch_size: 4
shard_size: 3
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
  every_seconds: 600
  keep: 3
reproducible: true
start_epoch: 0
