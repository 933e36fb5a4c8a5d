"""Reads the training triples among a group of partitions."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.arrays import concatenated_ranges
from kgdist.data.dataset import COLUMNS, Dataset, train_file
from kgdist.storage import reading

REMOTE_READERS = 16


class BucketReader:
    """Reads only the row groups that it is asked for or, if it `keeps` triples, whole files once."""

    def __init__(self, dataset: Dataset, keeps: bool) -> None:
        self.dataset, self.keeps = dataset, keeps
        self._columns = [*COLUMNS, "weight"] if dataset.is_weighted else list(COLUMNS)
        self._kept: dict[int, np.ndarray] = {}
        self._footers: dict[int, tuple[int, pq.FileMetaData]] = {}  # with the size of the file

    def read(self, partitions: Sequence[int]) -> np.ndarray:
        """The buckets among some ascending partitions, by head and then tail.

        Returns int32 [n, 3], with the bits of each float32 weight as a fourth column if there are weights.
        """
        counts = self.dataset.bucket_sizes[np.ix_(partitions, partitions)].sum(axis=1)
        rows = np.empty((counts.sum(), len(self._columns)), dtype=np.int32)
        parts = np.split(rows, counts.cumsum())
        with ThreadPoolExecutor(1 if self.dataset.folder.is_local else REMOTE_READERS) as pool:
            list(pool.map(lambda head, part: self._read_into(part, head, list(partitions)), partitions, parts))
        return rows

    def _read_into(self, out: np.ndarray, head: int, tails: list[int]) -> None:
        if not len(out):
            return
        sizes, size = self.dataset.bucket_sizes[head], self.dataset.row_group_size
        rows = concatenated_ranges((sizes.cumsum() - sizes)[tails], sizes[tails])
        if self.keeps:
            if head not in self._kept:
                self._kept[head] = self._whole_file(head)
            self._kept[head].take(rows, axis=0, out=out, mode="clip")
        else:
            group, offset = np.divmod(rows, size)
            begins = np.diff(group, prepend=-1) > 0
            found = self._row_groups(head, group[begins].tolist())
            found.take((begins.cumsum() - 1) * size + offset, axis=0, out=out, mode="clip")

    def _whole_file(self, head: int) -> np.ndarray:
        folder, name = self.dataset.folder, train_file(head)
        with reading(folder.url_of(name)):
            file = pq.ParquetFile(pa.BufferReader(folder.read(name)), page_checksum_verification=True)
            return self._decode(head, file, range(file.num_row_groups))

    def _row_groups(self, head: int, groups: list[int]) -> np.ndarray:
        folder, name = self.dataset.folder, train_file(head)
        size, footer = self._footers.get(head) or (folder.size(name), None)
        with folder.parquet(name, size, metadata=footer) as file:
            self._footers[head] = size, file.metadata
            return self._decode(head, file, groups)

    def _decode(self, head: int, file: pq.ParquetFile, groups: Sequence[int]) -> np.ndarray:
        if file.metadata.num_rows != self.dataset.bucket_sizes[head].sum():
            raise pa.ArrowInvalid("it does not match the dataset's index. Import it again.")
        table = file.read_row_groups(groups, self._columns, use_threads=False)
        return np.stack([table[column].to_numpy().view(np.int32) for column in self._columns], axis=1)
