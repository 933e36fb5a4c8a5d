# For `python -m benchmarks.gpu`: larger steps and more negatives than a CPU can afford. Not tuned.
model: {name: complex, dim: 400}
epochs: 30
batch_size: 5000
loss: {margin: 1}
negatives: {count: 4000, chunk_size: 1000}
penalty: {weight: 0.002}
validation: {every: 2, patience: 0}
