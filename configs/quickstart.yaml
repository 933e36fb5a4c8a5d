# TransG on the demo graph. Whatever is not set here has the model's default.
model:
  name: transg
  max_components: 3
epochs: 30
