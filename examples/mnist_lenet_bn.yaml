# Trains a LeNet with BatchNorm on MNIST, which is downloaded when first needed.
#
#   lockstep train examples/mnist_lenet_bn.yaml
project: examples
name: mnist-lenet-bn
model:
  layers:
    - conv2d: {out_channels: 20, kernel_size: 5, bias: false}
    - batch_norm
    - relu
    - max_pool2d: {kernel_size: 2}
    - conv2d: {out_channels: 20, kernel_size: 5, bias: false}
    - batch_norm
    - relu
    - max_pool2d: {kernel_size: 2}
    - flatten
    - linear: {out_features: 64}
    - relu
    - linear: {out_features: 10}
data:
  dataset: mnist
  transforms:
    - normalize: {mean: [0.1307], std: [0.3081]}
    - pad: {padding: 2}
optimizer: {kind: sgd, lr: 0.01, momentum: 0.9, weight_decay: 5e-4}
epochs: 10
batch_size: 64
seed: 1
