# Short vectors keep this sparse graph from being learned by heart.
model: {name: transg, dim: 200, init_scale: 0.001, max_norm: 2}
adapt: false
epochs: 45
loss: {name: self_adversarial, margin: 2}
negatives: {count: 50}
optimizer: {learning_rate: 0.5, decay: 0.85, decay_after: 20}
validation: {metric: accuracy}
checkpoint: {every: 10}
