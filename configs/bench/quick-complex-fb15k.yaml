# For the time to MRR .79 in `python -m benchmarks.tasks`.
model: {name: complex, dim: 400}
adapt: false
epochs: 20
loss: {margin: 3}
negatives: {count: 500, chunk_size: 250, own_entity: true}
optimizer: {learning_rate: 0.4, decay: 0.77, decay_after: 11}
penalty: {weight: 0.002}
validation: {every: 0}
checkpoint: {every: 10}
