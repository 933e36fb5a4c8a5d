model: {name: complex, dim: 400}
epochs: 24
negatives: {count: 1000, chunk_size: 500}
optimizer: {learning_rate: 0.4}
penalty: {weight: 0.04}
validation: {every: 2, limit: 8000}
checkpoint: {every: 10}
