model: {name: complex, dim: 400}
epochs: 55
batch_size: 4000
negatives: {count: 1000, chunk_size: 1000, own_entity: true}
optimizer: {learning_rate: 0.3}
penalty: {weight: 0.04}
validation: {limit: 10000}
checkpoint: {every: 10}
