"""What an optimiser has to say about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from torch import Tensor


class FusedOptimizer(IntEnum):
    """The optimisers that the Numba and Triton kernels implement."""

    SGD = 0
    ADAGRAD = 1


@dataclass(frozen=True)
class Optimizer(ABC):
    """Turns the gradients of a table's rows into steps. Without a `fused` form, it runs in plain torch.

    Its state has a part for each row, which starts at zero. That part travels between workers with its row, is
    merged with it, and is stored as the table TABLE_KEY for each key of `state_shapes`.
    """

    name: ClassVar[str]
    rate: ClassVar[float]  # the default learning rate, where the model's defaults are for another optimiser
    l1_rate: ClassVar[float | None] = None  # the default under the L1 distance, if that needs another
    sums: ClassVar[bool] = False  # whether its state is a sum over all steps, to which every worker adds
    fused: ClassVar[FusedOptimizer | None] = None

    def __init_subclass__(cls) -> None:
        cls.fused = vars(cls).get("fused")  # the parent's kernel takes the parent's step

    def state_shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        """The shape of each part of the state of one row, which has `width` floats."""
        return {}

    @abstractmethod
    def direction(self, gradients: Tensor, state: dict[str, Tensor]) -> Tensor:
        """[n, width] what to subtract from n distinct rows, at a rate of 1. It updates their `state` in place."""
