"""A worker's material for one round, from the dataset's files to its device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgdist.config import NegativesConfig
from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import HEAD, TAIL, Dataset
from kgdist.errors import KgdistError
from kgdist.kernels.cpu.membership import TripleSet
from kgdist.sharding.entity_shards import Layout
from kgdist.sharding.prefetcher import upload
from kgdist.sharding.schedule import Group
from kgdist.training.generator import DeviceGenerator


class NegativePool(NamedTuple):
    """The resident entities, from which negatives are drawn."""

    rows: Tensor  # int32, sorted by type
    starts: Tensor  # [types + 1] where each type starts in `rows`
    types: Tensor | None = None  # [buffer rows], if a negative must have its answer's type

    def draw(self, answers: Tensor, count: int, generator: DeviceGenerator) -> Tensor:
        """[n, 1] -> [n, count]"""
        if self.types is None:
            places = generator.integers(len(self.rows), len(answers), count)
        else:
            first, stop = self.starts[self.types[answers]], self.starts[self.types[answers] + 1]
            places = first + (generator.uniform(len(answers), count) * (stop - first)).long()
        return self.rows.index_select(0, places.flatten()).view(len(answers), count)


class RoundData(NamedTuple):
    """Entities are rows of the worker's buffer."""

    triples: Tensor  # int32 [n, 3] to train, shuffled
    weights: Tensor | None  # [n]
    pool: NegativePool
    facts: TripleSet | None  # all training triples among the pool's entities, if negatives are filtered

    def intervals(self, count: int) -> list["RoundData"]:
        """That many nearly equal parts of the triples."""
        weights = [None] * count if self.weights is None else self.weights.tensor_split(count)
        parts = zip(self.triples.tensor_split(count), weights, strict=True)
        return [self._replace(triples=triples, weights=own) for triples, own in parts]


class StoredRound(NamedTuple):
    """A round's material in its stored order."""

    rows: Tensor  # see `BucketReader.read`
    pool: NegativePool
    facts: TripleSet | None

    def shuffled(self, generator: DeviceGenerator) -> RoundData:
        """The round as it is trained, with its triples in a random order."""
        rows = generator.shuffled(self.rows)
        weights = rows[:, 3].contiguous().view(torch.float32) if rows.shape[1] > 3 else None
        return RoundData(rows[:, :3], weights, self.pool, self.facts)


def load_round(
    reader: BucketReader, negatives: NegativesConfig, group: Group, layout: Layout, device: torch.device
) -> StoredRound:
    """Read a group's triples, and turn their entities into rows of a buffer that has this layout."""
    dataset = reader.dataset
    partitions, sizes = dataset.partitions, group.sizes(dataset.bucket_sizes)
    first_rows = np.array([layout[partition] for partition in group.partitions], dtype=np.int64) * partitions.largest
    shifts = (first_rows - partitions.starts[list(group.partitions)]).astype(np.int32)

    rows = upload(torch.from_numpy(reader.read(group.partitions)), device)
    lengths = torch.from_numpy(sizes.ravel()).to(device)
    for column, by_bucket in ((HEAD, shifts.repeat(len(shifts))), (TAIL, np.tile(shifts, len(shifts)))):
        if by_bucket.any():
            rows[:, column] += torch.from_numpy(by_bucket).to(device).repeat_interleave(lengths, output_size=len(rows))
    buffer_rows = int(first_rows.max(initial=0)) + partitions.largest
    # The kernels check no bounds. A weight's bits are never negative either.
    limits = rows.new_tensor([buffer_rows, dataset.relations, buffer_rows])
    if len(rows) and (rows.min() < 0 or (rows[:, :3].amax(0) >= limits).any()):
        raise KgdistError(f"The triples of {dataset.folder} do not match its index. Import it again.")

    facts = TripleSet(rows[:, :3].contiguous().cpu().numpy()) if negatives.kind == "filtered" else None
    if group.shares > 1:
        trained = np.flatnonzero(group.trains(dataset.bucket_sizes))
        rows = rows.index_select(0, upload(torch.from_numpy(trained), device))
    return StoredRound(rows, _pool(dataset, group, first_rows, negatives.by_type, device), facts)


def _pool(dataset: Dataset, group: Group, first_rows: np.ndarray, by_type: bool, device: torch.device) -> NegativePool:
    partitions, none = dataset.partitions, torch.empty(0, dtype=torch.int32, device=device)
    members = zip(group.partitions, first_rows.tolist(), strict=True)
    rows = torch.cat(
        [
            none,
            *(torch.arange(first, first + partitions.size(p), dtype=none.dtype, device=device) for p, first in members),
        ]
    )
    if not by_type or not len(rows):
        return NegativePool(rows, none)
    own = np.concatenate([dataset.entity_types[slice(*partitions.starts[p : p + 2])] for p in group.partitions])
    kinds, order = torch.from_numpy(own).to(device).sort(stable=True)
    types = kinds.new_zeros(int(rows.max()) + 1).index_put_((rows[order],), kinds)
    return NegativePool(rows[order], torch.searchsorted(kinds, torch.arange(int(kinds[-1]) + 2, device=device)), types)
