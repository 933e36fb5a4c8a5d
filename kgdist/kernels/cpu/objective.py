"""The part of a `StepConfig` that the loss needs, as plain numbers for Numba."""

from typing import NamedTuple

from kgdist.kernels.spec import Formula, Penalty, StepConfig
from kgdist.losses.base import FusedLoss


class Objective(NamedTuple):
    """See `StepConfig`."""

    loss: FusedLoss
    margin: float
    temperature: float
    penalty: Penalty
    entity_penalty: float
    relation_penalty: float
    projection_weight: float
    tie_weight: float

    @classmethod
    def of(cls, config: StepConfig, formula: Formula) -> "Objective":
        """The numbers of a config whose loss has a fused form."""
        assert config.loss.fused is not None
        penalties = map(config.penalty_on, (config.entities["vector"], config.relations[formula.table]))
        margin, temperature, *weights = map(
            float,
            (config.loss.margin, config.loss.temperature, *penalties, config.projection_weight, config.tie_weight),
        )
        return cls(config.loss.fused, margin, temperature, config.penalty, *weights)
