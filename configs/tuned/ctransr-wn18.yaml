model: {name: ctransr, pretrain_epochs: 20}
adapt: false
epochs: 10
validation: {every: 5, metric: hits_at_10, limit: 2000}
checkpoint: {every: 10}
