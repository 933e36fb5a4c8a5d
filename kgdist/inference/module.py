"""A trained run as a part of a larger torch model."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from kgdist.data.dataset import ENTITIES, RELATIONS, read_table
from kgdist.distributed.process_group import ProcessGroup
from kgdist.isolation import torch_defaults
from kgdist.kernels.spec import Rows, Tables
from kgdist.models.registry import ModelChoice
from kgdist.runs.run import Run
from kgdist.scoring.trained_model import TrainedModel
from kgdist.storage import Location
from kgdist.tables import Schema


class RunModule(nn.Module):
    """A run's best epoch as a `torch.nn.Module`, all in memory. Its scores are those of `score`, and differentiable.

    `entity_ids` and `relation_ids` map labels to ids. `entities` and `relations` have the model's tables as attributes,
    such as `entities.vector`. Those that training changes are parameters, and the others are buffers.
    """

    @torch_defaults()
    def __init__(self, run: Location, *, model: ModelChoice | None = None) -> None:
        super().__init__()
        trained = TrainedModel(opened := Run(run, model), ProcessGroup(), "cpu")
        self._model = trained.model
        self.entities = _holder(trained.shards.gather(np.arange(opened.partitions.entities)), trained.entity_schema)
        self.relations = _holder(trained.relations, trained.relation_schema)
        self.entity_ids, self.relation_ids = (
            {label: id_ for id_, label in enumerate(read_table(opened.folder, name, "label")["label"].to_pylist())}
            for name in (ENTITIES, RELATIONS)
        )

    def forward(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """The scores of triples, by ids that broadcast to any shape."""
        heads, relations, tails = torch.broadcast_tensors(heads, relations, tails)
        scores = self._scores(heads, relations, tails)
        if not self._model.config.reciprocal:
            return scores
        return (scores + self._scores(tails, relations + len(self.relation_ids), heads)) / 2

    def _scores(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """A model scores one relation at a time."""
        rows, order = relations.flatten().sort(stable=True)
        distinct, counts = rows.unique_consecutive(return_counts=True)
        parts = [self.entities.get_parameter("vector").new_empty(0)]
        for relation, own in zip(distinct.tolist(), order.split(counts.tolist()), strict=True):
            h, t = (Rows(partial(_rows, self.entities, ids.flatten()[own, None])) for ids in (heads, tails))
            parts.append(self._model.score(h, Rows(partial(_row, self.relations, relation)), t)[:, 0])
        return torch.cat(parts)[order.argsort()].view(relations.shape)


def _holder(tables: Tables, schema: Schema) -> nn.Module:
    holder = nn.Module()
    for name, table in schema.declared.items():
        setattr(holder, name, (nn.Parameter if table.trained else nn.Buffer)(tables[name].clone()))
    return holder


def _rows(holder: nn.Module, index: Tensor, name: str) -> Tensor:
    return getattr(holder, name)[index]


def _row(holder: nn.Module, relation: int, name: str) -> Tensor:
    table = getattr(holder, name)
    return table[relation if len(table) > 1 else 0]  # one row may serve all relations
