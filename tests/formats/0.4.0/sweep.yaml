version: 1
job: job.yaml
name: search
method: random
trials: 2
seed: 3
metric: loss
parallel: 1
parameters:
  optimizer.lr: {log_uniform: [1e-4, 1e-1]}
  batch_size: [16, 32]
asha: {min_epochs: 4, reduction: 2}
