model: {name: transg, dim: 400, distance: l1, init_scale: 0.003}
epochs: 70
negatives: {count: 250}
optimizer: {learning_rate: 0.03}
validation: {every: 10, metric: hits_at_10}
checkpoint: {every: 10}
