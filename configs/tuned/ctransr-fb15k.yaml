model: {name: ctransr, dim: 128, pretrain_epochs: 10}
adapt: false
epochs: 12
negatives: {count: 200}
optimizer: {learning_rate: 0.5, decay: 0.75, decay_after: 6}
validation: {every: 0}
checkpoint: {every: 10}
