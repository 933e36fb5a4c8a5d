"""Weighs the evidence of paths against a model's scores, so that a softmax over both picks the answers of valid."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgdist.rules.evidence import TERMS

SHRINKAGE = 2.0  # pulls each step's weights toward those of all steps
ITERATIONS = 40


class Examples(NamedTuple):
    """n questions with K candidates each."""

    steps: np.ndarray  # [n]
    terms: np.ndarray  # [n, K, 1 + TERMS] the model's score, and then the evidence
    counts: np.ndarray  # bool [n, K] whether it is a candidate, and no other known answer
    answers: np.ndarray  # [n] a place among the K


def fit_weights(examples: Examples, steps: int) -> np.ndarray:
    """[steps, TERMS] in units of the model's score."""
    step, terms, counts, answers = map(torch.from_numpy, examples)
    spread = terms[..., 0][counts].std().nan_to_num(1).clamp_min(1e-6)
    units = torch.tensor([1 / spread, *[1.0] * TERMS])
    shared, own = torch.zeros(1 + TERMS, requires_grad=True), torch.zeros(steps, 1 + TERMS, requires_grad=True)
    optimizer = torch.optim.LBFGS([shared, own], max_iter=ITERATIONS, line_search_fn="strong_wolfe")
    barred = torch.zeros(counts.shape).masked_fill_(~counts, -torch.inf)

    def weights() -> Tensor:
        """Positive, so that evidence never counts against a candidate."""
        return (shared + own - 1).exp() * units

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = (terms @ weights()[step, :, None])[..., 0] + barred
        value = torch.nn.functional.cross_entropy(logits, answers, reduction="sum")
        value = (value + SHRINKAGE * own.square().sum() + shared.square().sum() / 10) / len(step)
        value.backward()
        return value.detach()

    optimizer.step(loss)
    fitted = weights().detach()
    return (fitted[:, 1:] / fitted[:, :1]).numpy()
