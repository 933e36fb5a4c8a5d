"""Turns a run's settings and a model's declarations into what the kernels need for an epoch."""

from collections.abc import Callable
from math import inf

from torch import Tensor

from kgdist.kernels.spec import Penalty, StepConfig, UpdateRule
from kgdist.losses import LOSSES
from kgdist.models.base import Model
from kgdist.models.fused import FusedModel
from kgdist.models.parameters import Parameters
from kgdist.tables import Schema, Table

MOST_SPEED_UP = 8


def step_config(model: Model, parameters: Parameters, epoch: int = 1, workers: int = 1) -> StepConfig:
    """For an epoch of one stage's `model`. The run's `parameters` may have tables for later stages too."""
    config, own = model.whole_config, Parameters(model)
    settings, loss = config.optimizer, LOSSES[config.loss.name]
    rate = settings.learning_rate * max(settings.floor, settings.decay ** max(0, epoch - settings.decay_after))

    # The workers' changes to a relation are averaged, so it takes fewer steps than with one worker.
    speed_up = min(workers**settings.worker_exponent, MOST_SPEED_UP)

    def rules(schema: Schema, stage: Schema, vector_scale: float) -> dict[str, UpdateRule]:
        assert schema.optimizer is not None
        return {
            name: UpdateRule(
                table,
                schema.optimizer,
                schema.state_names(name),
                rate * (settings.matrix_scale if table.has_matrix_rate else vector_scale),
                (table.regularised and config.model.max_norm) or inf,
                _constraint(model, name, table),
            )
            for name, table in schema.declared.items()
            if table.trained and name in stage.declared and not (table.shared and schema.can_freeze)
        }

    return StepConfig(
        loss(loss.default_margin if config.loss.margin is None else config.loss.margin, config.loss.temperature),
        rules(parameters.entities, own.entities, 1.0),
        rules(parameters.relations, own.relations, settings.relation_scale * speed_up),
        Penalty[config.penalty.name.upper()],
        config.penalty.weight,
        config.penalty.constraints,
        model.formula.tie_weight if isinstance(model, FusedModel) else 0.0,
    )


def _constraint(model: Model, name: str, table: Table) -> Callable[[Tensor], Tensor] | None:
    if type(model).constrain is Model.constrain:
        return table.constraint
    return lambda rows: model.constrain(name, table.constraint(rows) if table.constraint else rows)
