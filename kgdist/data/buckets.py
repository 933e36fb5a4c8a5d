"""Reads the training triples among a group of partitions."""

from collections.abc import Sequence

import numpy as np

from kgdist.arrays import concatenated_ranges
from kgdist.data.dataset import COLUMNS, Dataset, Triples, read_table, to_triples, train_file

BYTES_PER_TRIPLE = 12


class BucketReader:
    """Keeps decoded files if all of them fit in `cache_bytes`, and else reads only the row groups asked for."""

    def __init__(self, dataset: Dataset, cache_bytes: float) -> None:
        self.dataset = dataset
        self._caches = dataset.triples["train"] * BYTES_PER_TRIPLE <= cache_bytes
        self._cache: dict[int, Triples] = {}

    def read(self, head: int, tails: Sequence[int]) -> Triples:
        """The buckets from one head partition to some ascending tail partitions, one after another."""
        sizes = self.dataset.bucket_sizes[head]
        rows = concatenated_ranges((sizes.cumsum() - sizes)[list(tails)], sizes[list(tails)])
        if not len(rows):
            return np.empty((0, 3), dtype=np.int32)
        if self._caches:
            if head not in self._cache:
                self._cache[head] = to_triples(read_table(self.dataset.folder, train_file(head), *COLUMNS))
            return self._cache[head].take(rows, axis=0)

        size = self.dataset.row_group_size
        group, offset = np.divmod(rows, size)
        begins = np.diff(group, prepend=-1) > 0
        with self.dataset.folder.parquet(train_file(head)) as file:
            table = file.read_row_groups(group[begins].tolist(), list(COLUMNS), use_threads=False)
        return to_triples(table).take((begins.cumsum() - 1) * size + offset, axis=0)
