model: {name: ctransr, pretrain_epochs: 12}
epochs: 4
validation: {every: 0}
checkpoint: {every: 10}
