"""A run's result, beside the graph that it is asked about."""

from collections.abc import Iterator

import numpy as np

from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, TAIL, Dataset, Triples
from kgdist.data.vocabulary import describe, translate
from kgdist.distributed.shards import EntityShards
from kgdist.distributed.team import Team
from kgdist.errors import KgdistError
from kgdist.kernels.engine import Engine
from kgdist.kernels.spec import NONE
from kgdist.models import build_model
from kgdist.runs.run import Run
from kgdist.storage import Location


class Trained:
    """The parameters of the run's chosen epoch. Entities are read from it a partition at a time."""

    def __init__(self, run: Run, team: Team, device_choice: str | None = None) -> None:
        self.checkpoint = team.lead(run.chosen)
        whole, self.epoch = build_model(run.config), self.checkpoint.history[-1]
        self.model = next(stage.model for stage in whole.stages(0) if stage.model.name == self.epoch["stage"])
        device = team.device(device_choice or ("cpu" if run.config.device == "cpu" else "auto"))
        kernels = "reference" if run.config.kernels == "reference" else "auto"
        self.engine = Engine(device, team.threads(), kernels)
        self.relations = {name: table.to(device) for name, table in self.checkpoint.relations().items()}
        empty = whole.new_entities(0, np.random.default_rng(0))
        self.shards = EntityShards(team, run.partitions, self.checkpoint.entities, empty, device)


class Graph:
    """A dataset's triples in a run's ids. Any dataset but the run's own is matched to it by label."""

    def __init__(self, run: Run, data: Location | None) -> None:
        self.dataset = run.dataset() if data is None else Dataset(data)
        self._ids: dict[str, np.ndarray] = {}
        if self.dataset.fingerprint != run.fingerprint:
            for name in (ENTITIES, RELATIONS):
                self._ids[name] = translate(self.dataset.folder, run.folder, name)

    def facts(self, *splits: str) -> Iterator[Triples]:
        """The true triples whose labels the run knows."""
        for split in splits:
            for triples in map(self._translate, self.dataset.facts(split)):
                yield triples[(triples != NONE).all(axis=1)] if self._ids else triples

    def sample(self, split: str, limit: int | None) -> Triples:
        """See `Dataset.sample`. The run must know every label in it."""
        if not self.dataset.triples[split]:
            raise KgdistError(f"{self.dataset.folder} has no {split} triples. Import some with --{split}.")
        return self._require_known(self.dataset.sample(split, limit), split)

    def falsehoods(self, split: str) -> Triples:
        return self._require_known(self.dataset.falsehoods(split), split)

    def _require_known(self, original: Triples, split: str) -> Triples:
        triples = self._translate(original)
        rows, columns = np.nonzero(triples == NONE)
        if len(rows):
            name, id_ = RELATIONS if columns[0] == RELATION else ENTITIES, original[rows[0], columns[0]]
            label = describe(self.dataset.folder, name, id_, "label")["label"][0].as_py()
            raise KgdistError(
                f"{len(set(rows)):,} {split} triples of {self.dataset.folder} have a label that the run does not "
                f"know, such as {label!r}."
            )
        return triples

    def _translate(self, triples: Triples) -> Triples:
        if not self._ids:
            return triples
        entities, relations = self._ids[ENTITIES], self._ids[RELATIONS]
        return np.stack(
            [entities[triples[:, HEAD]], relations[triples[:, RELATION]], entities[triples[:, TAIL]]], axis=1
        )
