# Workload B of docs/results.md, the papers' own way to train, for any --model.
model:
  dim: 50
  reciprocal: false
  init_scale: 0.1
  max_norm: 1
epochs: 20
batch_size: 4800
loss:
  name: margin
  margin: 1
negatives:
  kind: filtered
  side: bern
  count: 1
  chunk_size: 200
optimizer:
  name: sgd
  learning_rate: 0.001
  relation_scale: 1.0
penalty:
  name: l2
  weight: 0
validation:
  every: 0
  limit: 1000
checkpoint:
  every: 1000
if_used:
  model: {distance: l1, pretrain_epochs: 0, slices: 4}
  optimizer.matrix_scale: 1.0
  penalty.constraints: 0
