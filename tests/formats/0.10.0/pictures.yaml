model: {layers: [flatten, {linear: 3}]}
data: {path: pictures.parquet, holdout: 0.2, transforms: [{resize: 4}]}
epochs: 2
device: cpu
