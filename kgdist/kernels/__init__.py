"""What is fast and knows no model: `reference` (torch, any device) and `cpu` (Numba)."""
