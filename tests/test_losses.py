"""Each loss and optimiser against a plain transcription of its formula."""

import numpy as np
import pytest
import torch

from kgdist.kernels.agreement import step_config
from kgdist.kernels.reference.update import update
from kgdist.losses import LOSSES
from kgdist.optimizers import OPTIMIZERS

MARGIN, TEMPERATURE = 0.7, 1.3


def log_sigmoid(x):
    return -np.log(1 + np.exp(-x))


def self_adversarial(true, false, fixed):
    hardness = np.exp(TEMPERATURE * fixed) / np.exp(TEMPERATURE * fixed).sum()
    return -log_sigmoid(MARGIN + true) - hardness @ log_sigmoid(-MARGIN - false)


# Of the true score, the negatives' scores, and those again as constants.
LOSS_FORMULAS = {
    "margin": lambda true, false, _: np.maximum(0, MARGIN + false - true).mean(),
    "softmax": lambda true, false, _: -np.log(np.exp(true - MARGIN) / (np.exp(true - MARGIN) + np.exp(false).sum())),
    "self_adversarial": self_adversarial,
}
# The step for the last of a row's gradients so far, at a rate of 1.
STEP_FORMULAS = {
    "sgd": lambda gradients: gradients[-1],
    "adagrad": lambda gradients: gradients[-1] / np.sqrt(sum((g**2).mean() for g in gradients)),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("seed", range(3))
def test_a_loss_and_its_gradients_follow_its_formula(name, seed):
    scores, counts = np.random.default_rng(seed).normal(size=7), np.array([1, 0, 1, 1, 0, 1], dtype=bool)

    def formula(moved):
        return LOSS_FORMULAS[name](moved[0], moved[1:][counts], scores[1:][counts])

    leaf = torch.tensor(scores, requires_grad=True)
    loss = LOSSES[name](MARGIN, TEMPERATURE)(leaf[:1], leaf[None, 1:], torch.tensor(counts)[None])
    loss.backward()
    assert loss.item() == pytest.approx(formula(scores))
    differences = [(formula(scores + step) - formula(scores - step)) / 2e-6 for step in 1e-6 * np.eye(7)]
    np.testing.assert_allclose(leaf.grad, differences, atol=1e-6)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimiser_follows_its_formula_and_sums_repeated_rows(name):
    rng, optimizer = np.random.default_rng(0), OPTIMIZERS[name]()
    rule = step_config(None, (0.1, 0.1, 0.1), optimizer).entities["vector"]
    tables = {rule.state[key]: torch.zeros(3, *shape) for key, shape in optimizer.state_shapes(4).items()}
    tables["vector"], expected, history = torch.zeros(3, 4), np.zeros(4), []
    for gradients in rng.normal(size=(5, 3, 4)).astype("f4"):
        update(tables, "vector", torch.tensor([1, -1, 1]), torch.tensor(gradients), rule)
        history.append(gradients[0] + gradients[2])
        expected -= 0.1 * STEP_FORMULAS[name](history)
    np.testing.assert_allclose(tables["vector"], [np.zeros(4), expected, np.zeros(4)], atol=1e-6)
