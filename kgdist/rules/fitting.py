"""Weighs the evidence of paths against a model's scores, so that a softmax over both picks the answers of valid."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize

SHRINKAGE = 2.0  # pulls each step's weights toward those of all steps
ITERATIONS = 60


class Examples(NamedTuple):
    """n questions with K candidates each."""

    steps: np.ndarray  # [n]
    terms: np.ndarray  # [n, 1 + T, K] the model's score, and then the evidence
    counts: np.ndarray  # bool [n, K] whether it is a candidate, and no other known answer
    answers: np.ndarray  # [n] a place among the K


def fit_weights(examples: Examples, steps: int) -> np.ndarray:
    """[steps, T] in units of the model's score. They are positive, so evidence never counts against a candidate."""
    step, terms, counts, answers = map(torch.from_numpy, examples)
    units = torch.ones(terms.shape[1])
    units[0] = 1 / terms[:, 0][counts].std().nan_to_num(1).clamp_min(1e-6)
    barred = torch.zeros(counts.shape).masked_fill_(~counts, -torch.inf)

    def weights(flat: torch.Tensor) -> torch.Tensor:
        """The first row is what all steps share."""
        rows = flat.view(1 + steps, -1)
        return (rows[0] + rows[1:] - 1).clamp(max=10).exp() * units

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        flat = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        logits = (weights(flat)[step, None] @ terms)[:, 0] + barred
        value = torch.nn.functional.cross_entropy(logits, answers, reduction="sum")
        value = value + SHRINKAGE * flat[len(units) :].square().sum() + flat[: len(units)].square().sum() / 10
        return value.item(), torch.autograd.grad(value, flat)[0].double().numpy()

    best = minimize(
        loss, np.zeros((1 + steps) * len(units)), jac=True, method="L-BFGS-B", options={"maxfun": ITERATIONS}
    )
    fitted = weights(torch.tensor(best.x, dtype=torch.float32))
    return (fitted[:, 1:] / fitted[:, :1]).numpy()
