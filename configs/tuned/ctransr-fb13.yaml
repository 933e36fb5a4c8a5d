model: {name: ctransr, distance: l1, init_scale: 0.001, max_norm: 1, pretrain_epochs: 10, alpha: 0.1}
adapt: false
epochs: 2
loss: {margin: 1}
negatives: {count: 200, own_entity: true}
optimizer: {learning_rate: 0.05, matrix_scale: 0.01}
validation: {every: 1, metric: accuracy}
checkpoint: {every: 10}
