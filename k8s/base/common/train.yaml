model: {name: transg, dim: 100}
epochs: 50
