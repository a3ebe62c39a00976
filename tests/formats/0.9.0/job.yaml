task: regression
model: {arch: mlp, widths: [3]}
data: {path: rows.csv, target: price, holdout: 0.2}
ema: 0.9
epochs: 4
checkpoint: {every_steps: 2, keep: all}
device: cpu
