# Trains a multilayer perceptron on MNIST, which is downloaded when first needed.
#
#   lockstep train examples/mnist_mlp.yaml
project: examples
name: mnist-mlp
model:
  layers:
    - flatten
    - linear: {out_features: 512}
    - relu
    - linear: {out_features: 512}
    - relu
    - linear: {out_features: 10}
data:
  dataset: mnist
  transforms:
    - normalize: {mean: [0.1307], std: [0.3081]}
optimizer: {kind: sgd, lr: 0.01}
epochs: 2
batch_size: 64
seed: 1
