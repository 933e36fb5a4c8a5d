"""How a relation turns the known entity into a query. Arguments broadcast; `side` is +1 or -1 (`Side`)."""

import torch
from torch import Tensor


def translate(known: Tensor, relation: Tensor, side: Tensor) -> Tensor:
    """h + r to find a tail, t - r to find a head."""
    return known + side * relation


def scale_and_translate(known: Tensor, relation: Tensor, side: Tensor) -> Tensor:
    """(1 + s) h + u, where the relation holds u and then s. It finds tails only, so its models are reciprocal."""
    shift, scale = relation.chunk(2, dim=-1)
    return torch.addcmul(known + shift, known, scale)


def multiply(known: Tensor, relation: Tensor, side: Tensor) -> Tensor:
    """The product element by element, the same on both sides."""
    return known * relation


def complex_multiply(known: Tensor, relation: Tensor, side: Tensor) -> Tensor:
    """h r to find a tail, t conj(r) to find a head. A vector holds its real parts, then its imaginary ones."""
    a, b = known.chunk(2, dim=-1)
    c, d = relation.chunk(2, dim=-1)
    d = side * d
    return torch.cat([a * c - b * d, a * d + b * c], dim=-1)


def rotate(known: Tensor, phase: Tensor, side: Tensor) -> Tensor:
    """Turn each complex number by its phase to find a tail, and back to find a head."""
    return complex_multiply(known, torch.cat([phase.cos(), phase.sin()], dim=-1), side)


COMPLEX_OPERATORS = (complex_multiply, rotate)
