model: {name: transr, dim: 200, pretrain_epochs: 16}
adapt: false
epochs: 12
loss: {margin: 1}
negatives: {count: 200}
optimizer: {learning_rate: 0.5, matrix_scale: 0.01, decay: 0.85, decay_after: 6}
validation: {every: 6, metric: hits_at_10}
checkpoint: {every: 10}
