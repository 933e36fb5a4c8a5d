"""TransG: the `model`, and the rules by which its components are born, `splitting` and `restaurant`."""
