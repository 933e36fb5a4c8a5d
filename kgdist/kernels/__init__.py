"""What is fast and knows no model: `reference` (torch), `cpu` (Numba), `gpu` (Triton), and `free` for any score."""
