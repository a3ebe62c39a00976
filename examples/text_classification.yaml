# Fine-tunes DistilBERT on a table with a column of text and a column of labels.
#
#   lockstep train examples/text_classification.yaml --set data.path=reviews.csv --out reviews
#   lockstep predict reviews --text "a gorgeous film"
model:
  pretrained: distilbert/distilbert-base-uncased
data:
  path: reviews.csv
  max_length: 128
optimizer: {kind: adamw, lr: 5.0e-5, weight_decay: 0, clip_norm: 1}
schedule: cosine
batch_size: 32
epochs: 1
