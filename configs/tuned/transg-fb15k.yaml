model: {name: transg, dim: 400, distance: l1, init_scale: 0.003}
adapt: false
epochs: 50
negatives: {count: 200}
optimizer: {learning_rate: 0.018, decay: 0.85, decay_after: 38}
validation: {every: 10, metric: hits_at_10}
checkpoint: {every: 10}
