"""Entity ids run through the partitions in order, and the partitions' sizes differ by one at most."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MAX_PARTITIONS = 4096  # the bucket index has an entry for each pair


@dataclass(frozen=True)
class Partitions:
    """How `entities` ids are divided into `count` partitions."""

    entities: int
    count: int

    @cached_property
    def starts(self) -> np.ndarray:
        """[count + 1] the first id of each partition, and then the number of entities."""
        size, larger = divmod(self.entities, self.count)
        index = np.arange(self.count + 1)
        return index * size + np.minimum(index, larger)

    @property
    def largest(self) -> int:
        """The entities in the largest partition."""
        return self.size(0)

    def size(self, partition: int) -> int:
        """The entities in a partition."""
        return int(self.starts[partition + 1] - self.starts[partition])


def default_partition_count(entities: int) -> int:
    """Enough to share among many workers, but not so many that each is tiny."""
    return 16 if entities < 2_000 else 64 if entities < 1_000_000 else 256
