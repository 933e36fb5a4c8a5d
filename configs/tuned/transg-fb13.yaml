model: {name: transg, dim: 200, distance: l1, init_scale: 0.001, max_norm: 0.75}
adapt: false
epochs: 55
loss: {margin: 2}
negatives: {count: 200, own_entity: true}
optimizer: {learning_rate: 0.05, decay: 0.88, decay_after: 35}
validation: {metric: accuracy}
checkpoint: {every: 10}
