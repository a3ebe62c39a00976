# Trains a ResNet-18 from scratch on CIFAR-10, which is downloaded when first needed.
#
#   lockstep train examples/cifar10_resnet.yaml
project: examples
name: cifar10-resnet
model: {arch: resnet18}
data:
  dataset: cifar10
  train_transforms:
    - random_crop: {size: 32, padding: 4}
    - random_horizontal_flip
  transforms:
    - normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.247, 0.2435, 0.2616]}
loss: {label_smoothing: 0.1}
optimizer: {kind: sgd, lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 5e-4, no_decay: 1d}
schedule: one_cycle
epochs: 30
batch_size: 128
shard_size: 64
seed: 1
