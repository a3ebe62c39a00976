model:
  layers: [flatten, linear: 3]
data:
  synthetic: {shape: [1, 2, 2], classes: 3, samples: 8}
optimizer: adam
epochs: 4
checkpoint: {every_steps: 2, keep: all}
device: cpu
