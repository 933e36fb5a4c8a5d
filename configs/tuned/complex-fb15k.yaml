model: {name: complex, dim: 400}
epochs: 32
loss: {margin: 3}
negatives: {count: 700, chunk_size: 500}
penalty: {weight: 0.0015}
validation: {every: 4, limit: 5000}
checkpoint: {every: 10}
