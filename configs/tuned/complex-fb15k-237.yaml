model: {name: complex, dim: 400}
epochs: 75
batch_size: 4000
negatives: {count: 1500, chunk_size: 1000, own_entity: true}
optimizer: {learning_rate: 0.3}
penalty: {weight: 0.05}
validation: {limit: 10000}
checkpoint: {every: 10}
