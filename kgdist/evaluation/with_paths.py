"""Ranks by a model's scores together with its paths, which raise only a few candidates of each query."""

import numpy as np

from kgdist.arrays import NONE
from kgdist.evaluation.ranking import Ranker, Ranks
from kgdist.scoring.queries import is_known_answer
from kgdist.scoring.search import Bonus
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import score_candidates


def rank_with_paths(trained: TrainedModel, ranker: Ranker, bonus: Bonus) -> Ranks:
    """The kernels rank the raised answer among plain scores, and the other raised candidates are put right after."""
    trained.keep_if_small()
    answers, parameters = ranker.queries.answer.numpy()[:, None], (trained.shards, trained.relations)
    own = bonus.of(answers)
    plain = ranker.rank(trained.model.ranking_formula, *parameters, trained.backend, raised=own[:, 0])
    is_raised = bonus.values > 0
    if ranker.types is not None:
        is_raised &= ranker.types[bonus.ids] == ranker.types[answers]
    ids = np.hstack([answers, np.where(is_raised, bonus.ids, NONE)])
    scores = score_candidates(trained.model, *parameters, ranker.queries, ids)
    answer, rivals = scores[:, :1] + own, scores[:, 1:]
    gains = (np.sign(rivals + bonus.values - answer) - np.sign(rivals - answer)) / 2
    gains = np.where(bonus.ids == answers, is_raised / 2, gains)  # the answer ties with itself
    unknown = gains * ~is_known_answer(ranker.known, bonus.ids)
    return Ranks(plain.raw + gains.sum(axis=1).reshape(2, -1), plain.filtered + unknown.sum(axis=1).reshape(2, -1))
