model: {name: transr, dim: 200, pretrain_epochs: 25}
epochs: 12
loss: {margin: 1}
negatives: {count: 200}
optimizer: {matrix_scale: 0.01}
validation: {every: 4, metric: hits_at_10}
checkpoint: {every: 10}
