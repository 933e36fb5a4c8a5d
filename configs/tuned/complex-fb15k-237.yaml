model: {name: complex, dim: 400}
adapt: false
epochs: 25
negatives: {count: 500, chunk_size: 250, own_entity: true}
optimizer: {learning_rate: 0.5, decay: 0.75, decay_after: 14}
penalty: {weight: 0.035}
validation: {limit: 10000}
checkpoint: {every: 10}
