version: 1
project: "default"
name: "job"
model:
  layers:
    - flatten: {}
    - linear: {out_features: 4, bias: true}
data:
  synthetic: {shape: [2, 6, 6], classes: 4, samples: 50}
  shuffle: true
  drop_last: false
  threads: 1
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
epochs: 1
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
log: {}
