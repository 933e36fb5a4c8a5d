# Without its own entity as a negative, a query's first answer is mostly that entity.
model: {name: transg, dim: 200, reciprocal: true}
adapt: false
epochs: 25
loss: {margin: 3}
negatives: {count: 500, own_entity: true}
optimizer: {learning_rate: 0.5}
validation: {limit: 5000}
checkpoint: {every: 10}
