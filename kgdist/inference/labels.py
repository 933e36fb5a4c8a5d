"""A run's entities or relations, by label."""

from collections import defaultdict
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import fuzz, process

from kgdist.arrays import NONE
from kgdist.data import vocabulary
from kgdist.data.dataset import ENTITIES
from kgdist.errors import KgdistError
from kgdist.storage import Folder

KEPT_ROWS = 1 << 19  # a larger vocabulary is read again for each batch of questions
SUGGESTIONS, MOST_LISTED = 3, 20
COLUMNS = ("label", "name", "type")


class Labels:
    """Looks up one vocabulary. The `untrained` ids have only their random first vectors, and are refused."""

    def __init__(self, folder: Folder, name: str, size: int, untrained: np.ndarray) -> None:
        self._folder, self._name, self._is_kept, self.untrained = folder, name, size <= KEPT_ROWS, untrained

    def ids(self, labels: pa.Array, origin: str = "") -> np.ndarray:
        """[n] the id of each label or unique name. An error names the first that has none, and its `origin`."""
        ids, problems = self.find(labels)
        if problems:
            label, problem = next(iter(problems.items()))
            hint = f" The nearest are {', '.join(self._nearest(label))}." * problem.startswith("Unknown")
            more = f" {len(problems) - 1:,} more cannot be used." * (len(problems) > 1)
            raise KgdistError(f"{problem[:-1]}{origin and f' in {origin}'}.{hint}{more}" if hint else problem + more)
        return ids

    def find(self, labels: pa.Array) -> tuple[np.ndarray, dict[str, str]]:
        """The same with NONE in place of an error, and a sentence for each text that has it. A label beats a name."""
        if self._is_kept:
            ids = np.array([self._index.get(label, NONE) for label in labels.to_pylist()], dtype=np.int32)
        else:
            ids = vocabulary.find_ids(self._folder, self._name, labels)
        kind, problems = "entity" if self._name == ENTITIES else "relation", {}
        if len(missing := np.flatnonzero(ids == NONE)):
            bearers = self._bearers(texts := labels.take(missing))
            for place, text in zip(missing, texts.to_pylist(), strict=True):
                if len(own := bearers[text]) == 1:
                    ids[place] = own[0]
                elif not own:
                    problems[text] = f"Unknown {kind} {text[:200]!r}."
                elif text not in problems:
                    listed = ", ".join(repr(row["label"][:200]) for row in self.describe(np.array(own[:MOST_LISTED])))
                    problems[text] = f"{len(own):,} entities have the name {text[:200]!r}. Give a label: {listed}."
        for text in labels.filter(is_untrained := np.isin(ids, self.untrained)).to_pylist():
            problems[text] = (
                f"The {kind} {text[:200]!r} is in no training triple, so the run has learned nothing about it."
            )
        ids[is_untrained] = NONE
        return ids, problems

    def _bearers(self, names: pa.Array) -> defaultdict[str, list[int]]:
        found, names = defaultdict(list), names.cast(pa.large_string()).unique()
        for first, batch in (
            [(0, self._table)] if self._is_kept else vocabulary.scan(self._folder, self._name, *COLUMNS)
        ):
            if "name" in batch.schema.names:
                rows = pc.indices_nonzero(pc.is_in(batch["name"], names))
                for row, name in zip(rows.to_pylist(), batch["name"].take(rows).to_pylist(), strict=True):
                    found[name].append(first + row)
        return found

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
