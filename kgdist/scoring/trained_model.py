"""A run's result, ready to score."""

from functools import partial

from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import unknown
from kgdist.kernels.backend import Backend
from kgdist.models.parameters import Parameters
from kgdist.runs.recovery import open_result
from kgdist.runs.run import Run
from kgdist.sharding.partition_shards import PartitionShards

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
