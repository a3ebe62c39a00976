model: {layers: [flatten, {linear: 4}]}
data: {synthetic: {shape: [2, 3, 3], classes: 4, samples: 50}}
optimizer: adam
batch_size: 64
shard_size: 16
epochs: 4
sync: {zero: 1, order: chain}
checkpoint: {every_steps: 2, keep: all}
device: cpu
