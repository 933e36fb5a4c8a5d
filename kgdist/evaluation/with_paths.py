"""Exact ranks by a model's scores together with its paths, in one process on the CPU."""

import numpy as np
import torch

from kgdist.data.dataset import Triples
from kgdist.evaluation.ranking import Ranks
from kgdist.kernels.reference.counting import count_block
from kgdist.kernels.spec import KnownAnswers
from kgdist.rules.model import PathModel
from kgdist.scoring.queries import queries_for_both_sides
from kgdist.scoring.search import candidate_scores, model_scorer
from kgdist.scoring.trained_model import TrainedModel

BARRED = -1e30


def rank_with_paths(
    trained: TrainedModel, paths: PathModel, triples: Triples, known: KnownAnswers, types: np.ndarray | None
) -> Ranks:
    """See `Ranker`, whose filters `known` are."""
    relations, both = paths.finder.edges.relations, torch.from_numpy(triples.copy())
    asked = queries_for_both_sides(both, relations, trained.model.config.reciprocal)
    bonus = paths.bonus(asked.known.numpy(), queries_for_both_sides(both, relations, reciprocal=True).relation.numpy())
    scorer = model_scorer(trained.model, trained.relations, trained.shards.gather(asked.known.numpy()), asked)
    answers = asked.answer.numpy()[:, None]
    own = torch.from_numpy(candidate_scores(trained.shards.pieces(0), scorer, answers) + bonus.of(answers))[:, 0]
    counts = torch.zeros(len(own), 2, dtype=torch.float64)
    for first, candidates in trained.shards.pieces(0):
        for block, scores in scorer(candidates):
            bonus.apply(scores.numpy(), block, first)
            if types is not None:
                scores.numpy()[types[first : first + scores.shape[1]] != types[answers[block]]] = BARRED
            filters = KnownAnswers(known.start[block], known.stop[block], known.entities)
            counts[block] += count_block(scores, own[block], filters, slice(0, len(block)), first)
    return Ranks.from_counts(counts.numpy())
