model: {layers: [flatten, linear: 4]}
data: {synthetic: {shape: [2, 6, 6], classes: 4, samples: 50}}
device: cpu
