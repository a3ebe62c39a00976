# Predicts one column of a table from the others. It is tuned on the UCI concrete table.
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
