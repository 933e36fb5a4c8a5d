"""Counts the candidates that beat an answer."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import concatenated_ranges
from kgdist.kernels.spec import KnownAnswers


def known_pairs(known: KnownAnswers, first_id: int, count: int) -> np.ndarray:
    """[2, pairs] each query's number with its known answers' places among `count` candidates from `first_id`."""
    lengths = known.stop - known.start
    query, column = np.arange(len(lengths)).repeat(lengths), known.entities[concatenated_ranges(known.start, lengths)]
    return np.stack([query, column - first_id])[:, (column >= first_id) & (column < first_id + count)]


def count_block(scores: Tensor, answer_scores: Tensor, known: KnownAnswers, block: slice, first_id: int) -> Tensor:
    """`Kernels.count_higher` for a block of the queries, from its scores [n, m] -> [n, 2]."""
    own = KnownAnswers(known.start[block], known.stop[block], known.entities)
    return count_blocks([(slice(0, len(scores)), scores)], answer_scores[block], own, first_id)


def count_blocks(
    blocks: Iterable[tuple[slice, Tensor]], answer_scores: Tensor, known: KnownAnswers, first_id: int
) -> Tensor:
    """The same for all queries, from blocks that follow each other. The known answers go to the device once."""
    counts, places = answer_scores.new_zeros(len(answer_scores), 2, dtype=torch.float64), None
    for block, scores in blocks:
        if places is None:
            pairs = known_pairs(known, first_id, scores.shape[1])
            query, places = pairs[0], torch.as_tensor(pairs, device=scores.device)
        lead = scores.float() - answer_scores[block, None]
        spoiled = (lead * 0).sum(-1)  # NaN unless all scores are finite
        signs, (row, own) = lead.sign_(), places[:, slice(*query.searchsorted([block.start, block.stop]))]
        counts[block, 0] = (signs.sum(-1, dtype=torch.float64) + scores.shape[1]) / 2 + spoiled
        counts[:, 1].index_add_(0, row, (signs[row - block.start, own].double() + 1) / 2)
    return counts
