# The settings of Lin et al. (2015). They do not say how long the earlier stages ran, or how the norms were held.
model:
  name: transr
  dim: 100
  distance: l1
  init_scale: 0.1
  max_norm: 1
  pretrain_epochs: 1000
epochs: 1000
batch_size: 480
loss: {name: margin, margin: 2}
negatives: {kind: filtered, side: bern, chunk_size: 120}
optimizer: {name: sgd, learning_rate: 0.0001, matrix_scale: 1}
penalty: {constraints: 1}
merge_steps: 133
validation:
  every: 100
  metric: accuracy
  patience: 0
checkpoint: {every: 100}
