# Trains a small convolutional network with dropout on MNIST, which is downloaded when first needed.
#
#   lockstep train examples/mnist_convnet.yaml
project: examples
name: mnist-convnet
model:
  layers:
    - conv2d: {out_channels: 32, kernel_size: 3}
    - relu
    - conv2d: {out_channels: 64, kernel_size: 3}
    - relu
    - max_pool2d: {kernel_size: 2}
    - dropout: {p: 0.25}
    - flatten
    - linear: {out_features: 128}
    - relu
    - dropout: {p: 0.5}
    - linear: {out_features: 10}
    - log_softmax
data:
  dataset: mnist
  transforms:
    - normalize: {mean: [0.1307], std: [0.3081]}
optimizer: {kind: adamw, lr: 3e-4}
schedule: {kind: step, every_epochs: 1, gamma: 0.7}
epochs: 4
eval: {batch_size: 1000}
batch_size: 64
seed: 1
