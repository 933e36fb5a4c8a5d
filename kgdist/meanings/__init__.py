"""The rules by which the relation store creates TransG's components and CTransR's clusters. NumPy only."""
