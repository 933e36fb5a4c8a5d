"""The arithmetic of training and ranking, which knows no model.

`reference` (torch), `cpu` (Numba) and `gpu` (Triton) run a `Formula`. `autograd` runs any other score.
"""
