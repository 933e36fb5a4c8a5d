# Short vectors keep this sparse graph from being learned by heart.
model: {name: transg, dim: 200, init_scale: 0.001, max_norm: 2}
epochs: 60
loss: {name: self_adversarial, margin: 2}
negatives: {count: 50}
optimizer: {learning_rate: 0.5}
validation: {metric: accuracy}
checkpoint: {every: 10}
