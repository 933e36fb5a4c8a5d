"""Puts the chunks of each step into groups that `torch.vmap` can work on together."""

from collections import defaultdict

import numpy as np
import torch

from kgdist.arrays import runs
from kgdist.kernels.autograd.step import Kind
from kgdist.kernels.spec import NONE, Chunks

Group = tuple[Chunks, Kind]


def group_chunks(chunks: Chunks, chunks_per_step: int, most: int) -> list[list[Group]]:
    """For each step, groups of up to `most` chunks of one kind, cut to their longest. This waits for a GPU once."""
    real = chunks.known != NONE
    columns = (
        chunks.side[:, 0],
        chunks.component[:, 0] != NONE,
        ((chunks.own_negative != NONE) & real).any(1),
        real.sum(1),
        (chunks.negatives != NONE).sum(1),
    )
    side, is_routed, has_own, queries, negatives = torch.stack([column.long() for column in columns]).cpu().numpy()
    step = np.arange(len(side)) // chunks_per_step
    keys = 16 * step + 4 * (side + 1) + 2 * is_routed + has_own
    order = np.lexsort([-queries, keys])
    index = torch.as_tensor(order, device=real.device)
    chunks, steps = Chunks(*(part[index] for part in chunks)), defaultdict(list)
    for run in runs(keys[order]):
        for places in np.array_split(np.arange(run.start, run.stop), -(-(run.stop - run.start) // most)):
            first, own = order[places[0]], slice(places[0], places[-1] + 1)
            group = Chunks._make(
                [
                    *(part[own, : queries[first]] for part in chunks[:-2]),
                    chunks.negatives[own, : negatives[order[places]].max()],
                    chunks.negative_relations[own],
                ]
            )
            steps[step[first]].append((group, Kind(int(side[first]), bool(is_routed[first]), bool(has_own[first]))))
    return list(steps.values())
