"""Counts the candidates that beat an answer."""

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import concatenated_ranges
from kgdist.kernels.spec import KnownAnswers


def count_block(scores: Tensor, answer_scores: Tensor, known: KnownAnswers, block: slice, first_id: int) -> Tensor:
    """`Kernels.count_higher` for a block of the queries, from its float64 scores [n, m] -> [n, 2]."""
    lead = scores.float() - answer_scores[block, None]
    beats = (lead.sign() + 1) / 2 + lead * 0  # NaN unless both scores are finite
    start, lengths = known.start[block], known.stop[block] - known.start[block]
    query = np.repeat(np.arange(len(start)), lengths)
    column = known.entities[concatenated_ranges(start, lengths)] - first_id
    inside = (column >= 0) & (column < scores.shape[1])
    row, place = (torch.as_tensor(index[inside], device=scores.device) for index in (query, column))
    known_beats = scores.new_zeros(len(start)).index_add_(0, row, beats[row, place].double())
    return torch.stack([beats.sum(-1, dtype=torch.float64), known_beats], dim=-1)
