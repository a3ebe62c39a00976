# Fine-tunes a pretrained ResNet-18 on your own images. DIR has one folder for each class.
#
#   lockstep train examples/finetune.yaml --set data.path=DIR --out tuned
#   lockstep predict tuned new.jpg
project: examples
name: finetune
model:
  arch: resnet18
  pretrained: true
  # A small data set cannot improve the early layers. With thousands of images, remove this line.
  freeze: [conv1, bn1, layer1, layer2]
data:
  path: pictures
  holdout: 0.2
  train_transforms:
    - random_resized_crop: {size: 224, scale: [0.35, 1], interpolation: bicubic}
    - random_horizontal_flip
loss: {label_smoothing: 0.1}
optimizer:
  kind: adamw
  lr: 3e-4
  no_decay: 1d
  groups:
    - {match: fc, lr: 3e-3}
schedule: {kind: cosine, warmup_epochs: 1}
epochs: 10
batch_size: 32
shard_size: 16
seed: 1
