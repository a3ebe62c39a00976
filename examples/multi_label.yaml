# Fine-tunes a ResNet-18 to tag each image with any number of classes. The CSV manifest has one
# row for each image, such as `beach/1.jpg,sea;sand;sky`.
#
#   lockstep train examples/multi_label.yaml --set data.path=photos/labels.csv --out tagger
#   lockstep predict tagger new-photos
task: multi_label
model: {arch: resnet18, pretrained: true}
data:
  path: photos/labels.csv
optimizer: {kind: adamw, lr: 5.0e-4}
schedule: {kind: cosine, warmup_epochs: 0.5}
metrics: [auc]
checkpoint: {best_by: map}
ema: 0.99
batch_size: 32
epochs: 5
