# For `python -m benchmarks.gpu`: larger steps and more negatives than a CPU can afford. Not tuned.
model: {name: complex, dim: 400}
adapt: false
epochs: 20
batch_size: 5000
loss: {margin: 2}
negatives: {count: 2000, chunk_size: 1000}
optimizer: {learning_rate: 0.4, decay: 0.77, decay_after: 11}
penalty: {weight: 0.002}
validation: {every: 2, patience: 0}
