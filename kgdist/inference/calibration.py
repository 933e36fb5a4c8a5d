"""Turns a question's scores into probabilities.

They are a softmax over its RIVALS best candidates, and over one more outcome that stands for all the others. Its
temperature, and the weight of those others, are fitted on valid for each relation and side.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kgdist.errors import KgdistError
from kgdist.runs.run import CALIBRATION, Run

FORMAT = 1
RIVALS = 100
SHRINKAGE = 3.0  # pulls each group's parameters toward those of all groups

logger = logging.getLogger(__name__)


class Examples(NamedTuple):
    """n questions of valid."""

    groups: np.ndarray  # [n]
    rivals: np.ndarray  # [n, RIVALS] the best scores but the answer's and the known ones, descending, perhaps to -inf
    answers: np.ndarray  # [n] scores


class Calibration(NamedTuple):
    """For each group of questions."""

    sharpness: np.ndarray  # one over the temperature
    others: np.ndarray  # the log of how many times the last rival's weight all later candidates have together

    def probabilities(self, groups: np.ndarray, rivals: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """[n, k] for some scores of n questions, whose best candidates have the scores `rivals` [n, RIVALS]."""
        sharpness = self.sharpness[groups, None]
        logits = sharpness * rivals.astype(np.float64)
        total = np.logaddexp.reduce(np.hstack([logits, logits[:, -1:] + self.others[groups, None]]), axis=1)
        return np.exp(np.minimum(sharpness * scores - np.where(total > -np.inf, total, np.inf)[:, None], 0))


def fit(examples: Examples, groups: int) -> Calibration:
    """By maximum likelihood. The first and the second half of the groups, the two sides, also share parameters."""
    from scipy.optimize import minimize  # slow to import, and needed once for a run

    group, place = examples.groups, np.count_nonzero(examples.rivals >= examples.answers[:, None], axis=1)
    best = -np.sort(-np.hstack([examples.rivals, examples.answers[:, None]]).astype(np.float64))[:, :RIVALS]
    exists = np.isfinite(scores := np.hstack([best, best[:, -1:]]))
    scores = np.where(exists, scores - scores[:, :1], 0)
    unit, rows = max(scores[exists].std(), 1e-6), np.arange(len(place))
    levels = np.stack([np.zeros(groups, int), 1 + (2 * np.arange(groups) >= groups), 3 + np.arange(groups)])
    pull = np.array([[0.05], *[[0.5]] * 2, *[[SHRINKAGE]] * groups])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        table = flat.reshape(-1, 2)
        own = table[levels[:, group]].sum(axis=0)
        sharpened = np.exp(own[:, :1].clip(max=20)) * scores / unit
        logits = np.where(exists, sharpened, -np.inf)
        logits[:, -1] += own[:, 1]
        logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
        errors, gradient = np.exp(logits), 2 * pull * table
        errors[rows, place] -= 1
        for level in levels:
            np.add.at(gradient, level[group], np.stack([(errors * sharpened).sum(axis=1), errors[:, -1]], axis=1))
        return (pull * table**2).sum() - logits[rows, place].sum(), gradient.ravel()

    table = minimize(loss, np.zeros(2 * len(pull)), jac=True, method="L-BFGS-B", options={"maxfun": 80}).x.reshape(
        -1, 2
    )
    fitted = table[levels].sum(axis=0)
    return Calibration(np.exp(fitted[:, 0]) / unit, fitted[:, 1])


def stored_or_fitted(run: Run, kind: str, stamp: list[Any], make: Callable[[], Calibration]) -> Calibration:
    """The run's calibration of a kind, if it belongs to the `stamp`. A new one is stored, if the run can be written."""
    stored: dict[str, Any] = {}
    with suppress(KgdistError):  # it is only ever a saving of time
        stored = run.folder.read_manifest(CALIBRATION, FORMAT, "stamp", "kinds")
    kinds = stored["kinds"] if stored.get("stamp") == stamp else {}
    if kind not in kinds:
        logger.info("Fitting the probabilities on valid.")
        kinds[kind] = [part.tolist() for part in make()]
        with suppress(KgdistError):
            run.folder.publish_manifest(CALIBRATION, FORMAT, {"stamp": stamp, "kinds": kinds})
    return Calibration(*map(np.array, kinds[kind]))
