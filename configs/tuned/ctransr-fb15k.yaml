model: {name: ctransr, dim: 200, pretrain_epochs: 14}
epochs: 5
loss: {margin: 1}
negatives: {count: 200}
optimizer: {matrix_scale: 0.01}
validation: {every: 0}
checkpoint: {every: 10}
