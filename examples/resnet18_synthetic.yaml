# The classic ImageNet recipe on synthetic data, to measure a machine's speed.
#
#   lockstep train examples/resnet18_synthetic.yaml --set max_steps=20
project: examples
name: resnet18-synthetic
model: {arch: resnet18}
data:
  synthetic: {shape: [3, 224, 224], classes: 1000, samples: 1281167}
optimizer: {kind: sgd, lr: 0.1, momentum: 0.9, weight_decay: 1e-4}
schedule: {kind: step, every_epochs: 30, gamma: 0.1}
epochs: 90
eval: {max_batches: 2}
batch_size: 128
log: {every_steps: 10}
seed: 1
