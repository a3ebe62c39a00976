# Trains a small U-Net for semantic segmentation. DIR contains images/ and masks/, and each mask
# has the same name as its image. The settings suit about a dozen micrographs of 512x512 pixels,
# such as the cell membranes of ISBI 2012.
#
#   lockstep train examples/segmentation.yaml --set data.path=DIR --out run
#   lockstep predict run new.png --out predicted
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
  # Training uses random crops, and evaluation uses whole images.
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
