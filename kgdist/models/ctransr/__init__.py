"""CTransR: the `model`, and the `clustering` of each relation's pairs."""
