# Short vectors keep this sparse graph from being learned by heart.
model: {name: transr, init_scale: 0.001, max_norm: 1.5, pretrain_epochs: 15}
adapt: false
epochs: 5
negatives: {count: 50}
optimizer: {learning_rate: 0.5, matrix_scale: 0.001}
penalty: {constraints: 0.01}
validation: {every: 1, metric: accuracy}
checkpoint: {every: 10}
