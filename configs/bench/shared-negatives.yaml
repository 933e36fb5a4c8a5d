# Workload A of docs/results.md, for any --model. It sets everything that a model's defaults would.
model:
  dim: 200
  reciprocal: false
  init_scale: 0.01
adapt: false
epochs: 6
batch_size: 1000
loss: softmax
negatives:
  kind: shared
  count: 200
  chunk_size: 200
optimizer:
  name: adagrad
  learning_rate: 0.1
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
  model: {distance: l2, pretrain_epochs: 0, slices: 4}
  optimizer.matrix_scale: 0.1
  penalty.constraints: 0
