model: {layers: [flatten, {linear: 4}]}
data: {synthetic: {shape: [2, 3, 3], classes: 4, samples: 50}}
optimizer: adam
epochs: 4
checkpoint: {every_steps: 2, keep: all}
device: cpu
