model: {name: complex, dim: 400}
adapt: false
epochs: 30
loss: {margin: 3}
negatives: {count: 600, chunk_size: 250, own_entity: true}
optimizer: {learning_rate: 0.4, decay: 0.82, decay_after: 15}
penalty: {weight: 0.002}
validation: {every: 10}
checkpoint: {every: 10}
