model: {name: transg, dim: 200, reciprocal: true, init_scale: 0.01}
adapt: false
epochs: 40
loss: {margin: 3}
optimizer: {learning_rate: 0.7}
validation: {every: 10, metric: hits_at_10, limit: 5000}
checkpoint: {every: 10}
