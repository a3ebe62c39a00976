# Predicts one numeric column of a table from the others. The settings suit the UCI concrete
# strength data set. For another table, also set data.target.
#
#   lockstep train examples/table_regression.yaml --set data.path=concrete.csv --out concrete
#   lockstep predict concrete new-mixes.csv
task: regression
model: mlp
data:
  path: concrete.csv
  target: strength
  holdout: 0.2
optimizer: {kind: adamw, lr: 0.005}
schedule: cosine
batch_size: 64
epochs: 150
eval: {every_epochs: 10}
