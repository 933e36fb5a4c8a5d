"""A run's entities or relations, by label."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from rapidfuzz import fuzz, process

from kgdist.arrays import NONE
from kgdist.data import vocabulary
from kgdist.data.dataset import ENTITIES
from kgdist.errors import KgdistError
from kgdist.storage import Folder

KEPT_ROWS = 1 << 19  # a larger vocabulary is read again for each batch of questions
SUGGESTIONS = 3
COLUMNS = ("label", "name", "type")


class Labels:
    """Looks up one vocabulary. The `untrained` ids have only their random first vectors, and are refused."""

    def __init__(self, folder: Folder, name: str, size: int, untrained: np.ndarray) -> None:
        self._folder, self._name, self._is_kept, self.untrained = folder, name, size <= KEPT_ROWS, untrained

    def ids(self, labels: pa.Array, origin: str = "") -> np.ndarray:
        """[n] the id of each label. An error names the first that is unknown or untrained, and its `origin`."""
        if self._is_kept:
            ids = np.array([self._index.get(label, NONE) for label in labels.to_pylist()], dtype=np.int32)
        else:
            ids = vocabulary.find_ids(self._folder, self._name, labels)
        kind, place = "entity" if self._name == ENTITIES else "relation", origin and f" in {origin}"
        if len(missing := labels.filter(ids == NONE).unique()):
            label = missing[0].as_py()
            nearest = ", ".join(self._nearest(label))
            more = f" {len(missing) - 1:,} more are unknown." if len(missing) > 1 else ""
            raise KgdistError(f"Unknown {kind} {label[:200]!r}{place}. The nearest are {nearest}.{more}")
        if len(unseen := labels.filter(np.isin(ids, self.untrained)).unique()):
            more = f" So are {len(unseen) - 1:,} more." if len(unseen) > 1 else ""
            raise KgdistError(
                f"The {kind} {unseen[0].as_py()[:200]!r}{place} is in no training triple, so the run has learned "
                f"nothing about it.{more}"
            )
        return ids

    def describe(self, ids: np.ndarray) -> list[dict[str, str]]:
        """The label of each id, with its name and type if it has them."""
        rows = self._table.take(ids) if self._is_kept else vocabulary.describe(self._folder, self._name, ids, *COLUMNS)
        return [{key: value for key, value in row.items() if value is not None} for row in rows.to_pylist()]

    @cached_property
    def _table(self) -> pa.Table:
        return pa.Table.from_batches(
            batch for _, batch in vocabulary.scan(self._folder, self._name, *COLUMNS)
        ).combine_chunks()

    @cached_property
    def _index(self) -> dict[str, int]:
        return {label: id_ for id_, label in enumerate(self._table["label"].to_pylist())}

    def _nearest(self, wanted: str) -> list[str]:
        """Names count too, since people type those in place of labels."""
        likeness: dict[int, float] = {}
        for first, batch in vocabulary.scan(self._folder, self._name, "label", "name"):
            for column in batch.columns:
                found = process.extract(
                    wanted, column.to_pylist(), scorer=fuzz.ratio, processor=_folded, limit=SUGGESTIONS
                )
                likeness |= {first + row: max(score, likeness.get(first + row, 0)) for _, score, row in found}
        rows = self.describe(np.array(sorted(likeness, key=lambda id_: -likeness[id_])[:SUGGESTIONS]))
        return [repr(row["label"][:200]) + (f" ({row['name'][:200]!r})" if "name" in row else "") for row in rows]


def _folded(text: str) -> str:
    return text[:200].casefold()
