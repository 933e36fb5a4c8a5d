"""A worker's material for one round, from the dataset's files to its device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgdist.config import NegativesConfig
from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import HEAD, TAIL, Dataset
from kgdist.distributed.courier import upload
from kgdist.distributed.schedule import Group
from kgdist.distributed.shards import Layout
from kgdist.errors import KgdistError
from kgdist.kernels.cpu.membership import TripleSet
from kgdist.training.dice import Dice


class Pool(NamedTuple):
    """The resident entities, from which negatives are drawn."""

    rows: Tensor  # int32, sorted by type
    starts: Tensor  # [types + 1] where each type starts in `rows`
    types: Tensor | None = None  # [arena rows], if a negative must have its answer's type

    def draw(self, answers: Tensor, count: int, dice: Dice) -> Tensor:
        """[n, 1] -> [n, count]"""
        if self.types is None:
            places = dice.integers(len(self.rows), len(answers), count)
        else:
            first, stop = self.starts[self.types[answers]], self.starts[self.types[answers] + 1]
            places = first + (dice.uniform(len(answers), count) * (stop - first)).long()
        return self.rows.index_select(0, places.flatten()).view(len(answers), count)


class Resident(NamedTuple):
    """Entities are rows of the worker's arena."""

    triples: Tensor  # int32 [n, 3] to train, shuffled
    weights: Tensor | None  # [n]
    pool: Pool
    facts: TripleSet | None  # all training triples among the pool's entities, if negatives are filtered

    def spans(self, count: int) -> list["Resident"]:
        """That many nearly equal parts of the triples."""
        weights = [None] * count if self.weights is None else self.weights.tensor_split(count)
        parts = zip(self.triples.tensor_split(count), weights, strict=True)
        return [self._replace(triples=triples, weights=own) for triples, own in parts]


class Loaded(NamedTuple):
    """A round's material in its stored order."""

    rows: Tensor  # see `BucketReader.read`
    pool: Pool
    facts: TripleSet | None

    def shuffled(self, dice: Dice) -> Resident:
        rows = dice.shuffled(self.rows)
        weights = rows[:, 3].contiguous().view(torch.float32) if rows.shape[1] > 3 else None
        return Resident(rows[:, :3], weights, self.pool, self.facts)


def load_round(
    reader: BucketReader, negatives: NegativesConfig, group: Group, layout: Layout, device: torch.device
) -> Loaded:
    dataset = reader.dataset
    partitions, sizes = dataset.partitions, group.sizes(dataset.bucket_sizes)
    first_rows = np.array([layout[partition] for partition in group.partitions], dtype=np.int64) * partitions.largest
    shifts = (first_rows - partitions.starts[list(group.partitions)]).astype(np.int32)

    rows = upload(torch.from_numpy(reader.read(group.partitions)), device)
    lengths = torch.from_numpy(sizes.ravel()).to(device)
    for column, by_bucket in ((HEAD, shifts.repeat(len(shifts))), (TAIL, np.tile(shifts, len(shifts)))):
        if by_bucket.any():
            rows[:, column] += torch.from_numpy(by_bucket).to(device).repeat_interleave(lengths, output_size=len(rows))
    arena_rows = int(first_rows.max(initial=0)) + partitions.largest
    # The kernels check no bounds. A weight's bits are never negative either.
    limits = rows.new_tensor([arena_rows, dataset.relations, arena_rows])
    if len(rows) and (rows.min() < 0 or (rows[:, :3].amax(0) >= limits).any()):
        raise KgdistError(f"The triples of {dataset.folder} do not match its index. Import it again.")

    facts = TripleSet(rows[:, :3].contiguous().cpu().numpy()) if negatives.kind == "filtered" else None
    if group.shares > 1:
        trained = np.flatnonzero(group.trains(dataset.bucket_sizes))
        rows = rows.index_select(0, upload(torch.from_numpy(trained), device))
    return Loaded(rows, _pool(dataset, group, first_rows, negatives.by_type, device), facts)


def _pool(dataset: Dataset, group: Group, first_rows: np.ndarray, by_type: bool, device: torch.device) -> Pool:
    partitions, none = dataset.partitions, torch.empty(0, dtype=torch.int32, device=device)
    members = zip(group.partitions, first_rows.tolist(), strict=True)
    rows = torch.cat(
        [
            none,
            *(torch.arange(first, first + partitions.size(p), dtype=none.dtype, device=device) for p, first in members),
        ]
    )
    if not by_type or not len(rows):
        return Pool(rows, none)
    own = np.concatenate([dataset.entity_types[slice(*partitions.starts[p : p + 2])] for p in group.partitions])
    kinds, order = torch.from_numpy(own).to(device).sort(stable=True)
    types = kinds.new_zeros(int(rows.max()) + 1).index_put_((rows[order],), kinds)
    return Pool(rows[order], torch.searchsorted(kinds, torch.arange(int(kinds[-1]) + 2, device=device)), types)
