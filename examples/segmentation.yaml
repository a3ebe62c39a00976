# Trains a small U-Net to give each pixel a class. DIR has images/ beside masks/, whose files have
# the same names:
#   lockstep train examples/segmentation.yaml --set data.path=DIR --out run
#   lockstep predict run new.png --out predicted
# It is sized for a dozen micrographs of 512x512 pixels, such as ISBI 2012's membranes.
project: examples
name: segmentation
task: segmentation
model:
  arch: unet
  widths: [8, 16, 32, 64]
data:
  path: pictures
  holdout: 0.25
  drop_last: true
  # It learns from crops, and is evaluated on whole pictures.
  train_transforms:
    - random_crop: 128
    - random_horizontal_flip
    - random_vertical_flip
    - color_jitter: {brightness: 0.2, contrast: 0.2}
  transforms:
    - normalize: {mean: 0.5, std: 0.2}
optimizer: {kind: adamw, lr: 1e-2}
schedule: {kind: cosine, warmup_epochs: 10}
epochs: 300
eval: {every_epochs: 50}
batch_size: 8
shard_size: 4
seed: 1
