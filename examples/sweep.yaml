# A random hyperparameter search over mnist_mlp.yaml. ASHA stops the weakest trials early.
#
#   lockstep sweep examples/sweep.yaml
job: mnist_mlp.yaml
name: mlp-search
method: random
trials: 12
parameters:
  optimizer.lr: {log_uniform: [1e-4, 1e-1]}
  optimizer.kind: [sgd, adamw]
  batch_size: [32, 64, 128]
  epochs: 4
asha: {min_epochs: 1, reduction: 2}
