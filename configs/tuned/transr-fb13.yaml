model: {name: transr, dim: 50, init_scale: 0.01, pretrain_epochs: 5}
adapt: false
epochs: 4
optimizer: {matrix_scale: 0.1}
penalty: {weight: 0.003}
validation: {every: 1, metric: accuracy}
checkpoint: {every: 10}
