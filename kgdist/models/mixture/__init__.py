"""What TransG's components and CTransR's clusters have in common. Only `model` needs torch."""
