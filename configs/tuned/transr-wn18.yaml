model: {name: transr, pretrain_epochs: 20}
adapt: false
epochs: 30
validation: {every: 10, metric: hits_at_10, limit: 5000}
checkpoint: {every: 10}
