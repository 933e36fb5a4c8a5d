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

    def __init__(self, dataset: Dataset, keeps: bool, threads: int = 1) -> None:
        self.dataset, self.keeps, self._threads = dataset, keeps, threads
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
        with self._pool() as pool:
            list(pool.map(lambda head, part: self._read_into(part, head, list(partitions)), partitions, parts))
        return rows

    def read_share(self, share: int, shares: int) -> np.ndarray:
        """One of that many equal parts of all training triples, in the form of `read`."""
        sizes, size = self.dataset.bucket_sizes.sum(axis=1), self.dataset.row_group_size
        first, stop = (int(sizes.sum()) * own // shares for own in (share, share + 1))
        rows = np.empty((stop - first, len(self._columns)), dtype=np.int32)

        def read(head: int, start: int) -> None:
            low, high = max(first - start, 0), min(stop - start, sizes[head])
            if low < high:
                found = self._row_groups(head, list(range(low // size, (high - 1) // size + 1)))
                rows[start + low - first : start + high - first] = found[low % size :][: high - low]

        with self._pool() as pool:
            list(pool.map(read, range(len(sizes)), sizes.cumsum() - sizes))
        return rows

    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._threads if self.dataset.folder.is_local else REMOTE_READERS)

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
