# The settings of Lin et al. (2015). They do not say how long the earlier stages ran, or how the norms were held.
model:
  name: ctransr
  dim: 50
  distance: l1
  init_scale: 0.14
  max_norm: 1
  pretrain_epochs: 500
  clustering: affinity
  alpha: 0.01
  max_components: 8
epochs: 500
batch_size: 4800
loss: {name: margin, margin: 1}
negatives: {kind: filtered, side: bern, chunk_size: 120}
optimizer: {name: sgd, learning_rate: 0.001, matrix_scale: 1}
penalty: {constraints: 1}
merge_steps: 64
validation:
  every: 50
  metric: hits_at_10
  patience: 0
checkpoint: {every: 50}
