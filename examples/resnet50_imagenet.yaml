# The classic ImageNet recipe. DIR contains train/ and val/, each with one folder for each class.
#
#   lockstep submit examples/resnet50_imagenet.yaml --set data.path=DIR
project: examples
name: resnet50-imagenet
model: {arch: resnet50}
data:
  path: imagenet
  threads: 4
  train_transforms:
    - random_resized_crop: 224
    - random_horizontal_flip
  eval_transforms:
    - resize: 256
    - center_crop: 224
  transforms:
    - normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
optimizer: {kind: sgd, lr: 0.1, momentum: 0.9, weight_decay: 1e-4}
schedule: {kind: step, every_epochs: 30, gamma: 0.1}
epochs: 90
batch_size: 256
checkpoint: {every_epochs: 1}
log: {every_steps: 100}
seed: 1
