# The settings of Xiao et al. (2016), in the form of their program, which gave their tables.
# `--set model.form=paper` trains by the paper's equations instead.
model:
  name: transg
  form: program
  weights: counts  # the paper offers counts and gradients; counts run on the fused kernels
  dim: 50
  concentration: 0.1
epochs: 2000
loss: {margin: 6.0}
negatives: {side: bern}
optimizer: {learning_rate: 0.001}
validation: {metric: accuracy}
