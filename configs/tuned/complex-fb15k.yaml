model: {name: complex, dim: 400}
epochs: 60
loss: {margin: 2}
negatives: {count: 1500, chunk_size: 500, own_entity: true}
penalty: {weight: 0.0025}
validation: {every: 5, limit: 8000}
checkpoint: {every: 10}
