"""The graph that a run is asked about, and the facts that it knows."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from kgdist.arrays import NONE
from kgdist.data.dataset import ENTITIES, RELATION, RELATIONS, SPLITS, Dataset, Triples, relabel
from kgdist.data.vocabulary import describe, translate
from kgdist.errors import KgdistError
from kgdist.kernels.cpu.membership import is_among
from kgdist.runs.run import Run
from kgdist.scoring.fact_index import FactIndex
from kgdist.storage import Location

MOST_INDEXED = 5_000_000  # triples, which take 20 bytes each


class KnownGraph:
    """A dataset's triples in a run's ids, together with the run's own facts.

    Any dataset but the run's own is matched to it by label. `warnings` says what could not be taken into account.
    """

    def __init__(self, run: Run, data: Location | None) -> None:
        self._run, self.dataset = run, run.dataset() if data is None else Dataset(data)
        self._own: Dataset | None = self.dataset
        self._ids: list[np.ndarray] = []  # the run's id for each entity and relation of another dataset
        self._indices: dict[bool, FactIndex] = {}
        self.warnings: list[str] = []
        if self.dataset.fingerprint != run.fingerprint:
            self._own = run.dataset_if_there()
            self._ids = [translate(self.dataset.folder, run.folder, name) for name in (ENTITIES, RELATIONS)]
            for kind, ids in zip(("entity", "relation"), self._ids, strict=True):
                if (ids == NONE).all():
                    raise KgdistError(f"{self.dataset.folder} has no {kind} in common with the run {run.folder}.")
        if self._own is None:
            self.warnings.append(
                f"The run's own dataset is no longer at {run.data}, so its facts cannot be filtered out, and it is "
                "not known which triples were trained on."
            )

    def facts(self) -> Iterator[Triples]:
        """The true triples of all splits of both datasets, where the run knows their labels. They may repeat."""
        for split in SPLITS:
            yield from self._own.facts(split) if self._own else ()
            yield from self._other_facts(split) if self._ids else ()

    def facts_about(self, entities: np.ndarray, train_only: bool = False) -> Iterator[Triples]:
        """Of `facts` or of `training_triples`, at least those that have one of the entities.

        A small graph is indexed at the first call.
        """
        triples, count = self.training_triples if train_only else self.facts, self._run.partitions.entities
        if max(count, sum(sum(own.triples.values()) for own in {self.dataset, self._own} if own)) > MOST_INDEXED:
            return triples()
        if train_only not in self._indices:
            self._indices[train_only] = FactIndex(np.concatenate(list(triples())), count)
        return iter([self._indices[train_only].about(np.unique(entities))])

    def own_facts(self, split: str) -> Triples:
        """A split of the run's own dataset or, if that is gone, what the run knows of the other dataset's."""
        return np.concatenate(list(self._own.facts(split) if self._own else self._other_facts(split)))

    def training_triples(self) -> Iterator[Triples]:
        """The run's own train split or, if that is gone, what the run knows of the other dataset's."""
        return self._own.facts("train") if self._own else self._other_facts("train")

    def training_sample(self, most: int) -> Triples:
        """All of `training_triples` or, of a larger graph, about that many that are the same at every call."""
        share, rng = most / (self._own or self.dataset).triples["train"], np.random.default_rng(0)
        return np.concatenate([t if share >= 1 else t[rng.random(len(t)) < share] for t in self.training_triples()])

    def trained_on(self) -> Iterator[Triples]:
        """All that the run, or an older one that it started from, was trained on."""
        return chain(self.training_triples(), self._run.inherited_triples())

    def count_trained_on(self, triples: Triples, split: str) -> int:
        """How many of these triples of a split the run was trained on."""
        is_clean = not self._ids and self.dataset.findings[split].get("also_in_train") == 0
        return int(is_among(triples, self._run.inherited_triples() if is_clean else self.trained_on()).sum())

    def leak_warnings(self, trained_on: int, total: int, split: str) -> list[str]:
        """What a user must be told about figures on `total` triples of a split, given `count_trained_on`."""
        warnings = []
        if trained_on and (split != "train" or self._ids):
            warnings.append(
                f"{trained_on:,} of the {total:,} {split} triples were trained on"
                f"{', here or before the warm start' if self._run.config.warm.run else ''}, which flatters the figures."
            )
        if not self._run.knows_its_inheritance():
            warnings.append(
                f"It is not known whether the older runs of the warm start were trained on {split} triples."
            )
        return warnings

    def sample(self, split: str, limit: int | None, relations: Sequence[str] = ()) -> Triples:
        """See `Dataset.sample`. The run must know every label in it."""
        if not self.dataset.triples[split]:
            raise KgdistError(f"{self.dataset.folder} has no {split} triples. Import some with --{split}.")
        return self._require_known(self.dataset.sample(split, limit, relations), split)

    def false_triples(self, split: str) -> Triples:
        """See `Dataset.false_triples`. The run must know every label in them."""
        return self._require_known(self.dataset.false_triples(split), split)

    def _other_facts(self, split: str) -> Iterator[Triples]:
        for original in self.dataset.facts(split):
            triples = relabel(original, *self._ids)
            yield triples[(triples != NONE).all(axis=1)]

    def _require_known(self, original: Triples, split: str) -> Triples:
        triples = relabel(original, *self._ids) if self._ids else original
        rows, columns = np.nonzero(triples == NONE)
        if len(rows):
            name, id_ = RELATIONS if columns[0] == RELATION else ENTITIES, original[rows[0], columns[0]]
            label = describe(self.dataset.folder, name, id_, "label")["label"][0].as_py()
            raise KgdistError(
                f"{len(set(rows)):,} {split} triples of {self.dataset.folder} have a label that the run does not "
                f"know, such as {label!r}."
            )
        return triples
