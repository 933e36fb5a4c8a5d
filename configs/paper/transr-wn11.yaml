# The settings of Lin et al. (2015). They do not say how long the earlier stages ran, or how the norms were held.
model:
  name: transr
  dim: 20
  distance: l1
  init_scale: 0.22
  max_norm: 1
  pretrain_epochs: 1000
epochs: 1000
batch_size: 120
loss: {name: margin, margin: 4}
negatives: {kind: filtered, side: bern, chunk_size: 120}
optimizer: {name: sgd, learning_rate: 0.001, matrix_scale: 1}
penalty: {constraints: 1}
merge_steps: 533
validation:
  every: 100
  metric: accuracy
  patience: 0
checkpoint: {every: 100}
