model: {name: transg, dim: 200, distance: l1, init_scale: 0.001, max_norm: 0.8}
epochs: 35
negatives: {count: 200}
optimizer: {learning_rate: 0.035}
validation: {metric: accuracy}
checkpoint: {every: 10}
