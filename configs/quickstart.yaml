# TransG on the demo graph. Entities that start far apart keep the meanings of `contains` apart.
model:
  name: transg
  init_scale: 1.0
  max_components: 3
optimizer:
  learning_rate: 0.5
epochs: 40
validation:
  every: 10
