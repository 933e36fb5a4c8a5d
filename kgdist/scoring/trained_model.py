"""A run's result, ready to score."""

from functools import partial

import numpy as np
import torch

from kgdist import machine
from kgdist.data.partitions import Partitions
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import unknown
from kgdist.kernels.backend import Backend
from kgdist.models.parameters import Parameters
from kgdist.runs.recovery import open_result
from kgdist.runs.run import Run
from kgdist.sharding.partition_shards import PartitionShards

MOST_KEPT_BYTES = 1 << 28
DEVICES = ("auto", "cpu", "cuda")


class TrainedModel:
    """The parameters of the run's chosen epoch. Entities are read from it a partition at a time.

    See `Run.chosen` for `any_stage`. `warnings` has what a user of the parameters should be told.
    """

    def __init__(
        self, run: Run, world: ProcessGroup, device_choice: str | None = None, any_stage: bool = False
    ) -> None:
        if device_choice not in (None, *DEVICES):
            raise unknown("device", str(device_choice), DEVICES)
        whole = run.model_class()(run.config)
        self.checkpoint = open_result(run, world, any_stage)
        self.warnings = list(filter(None, [world.run_on_leader(run.unfinished)]))
        self.epoch = self.checkpoint.history[-1]
        self.model = next(stage.model for stage in whole.stages(0) if stage.model.name == self.epoch["stage"])
        device = world.device(device_choice or ("cpu" if run.config.device == "cpu" else "auto"))
        kernels = "reference" if run.config.kernels == "reference" else "auto"
        self.backend = Backend(device, world.threads(), kernels)
        parameters = Parameters(whole)
        self.entity_schema, self.relation_schema = parameters.entities.for_reading(), parameters.relations.for_reading()
        self.relations = {name: t.to(device) for name, t in self.checkpoint.relations(self.relation_schema).items()}
        source = partial(self.checkpoint.entities, self.entity_schema)
        self.shards = PartitionShards(world, run.partitions, source, self.entity_schema, device)
        self.squares: torch.Tensor | None = None  # of the vectors' lengths, once they are kept in memory

    def keep_if_small(self) -> None:
        """Hold a lone worker's entities in memory if they fit well, so that they are not read again for each use."""
        count, world, device = self.shards.partitions.entities, self.shards.world, self.shards.device
        if world.size == 1 and self.entity_schema.size(count) <= min(MOST_KEPT_BYTES, machine.memory_bytes() / 8):
            whole = self.shards.gather(np.arange(count))
            self.squares = torch.linalg.vector_norm(whole["vector"], dim=1).square()
            self.shards = PartitionShards(world, Partitions(count, 1), lambda _: whole, self.entity_schema, device)

    @property
    def stamp(self) -> list[float]:
        """Tells this epoch from any other, for what is fitted to it."""
        return [self.epoch["epoch"], self.epoch["loss"]]
