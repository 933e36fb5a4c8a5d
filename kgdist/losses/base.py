"""What a loss has to say about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from torch import Tensor

MASKED = -1e30  # the score of a negative that does not count


class FusedLoss(IntEnum):
    """The losses that the Numba and Triton kernels implement."""

    MARGIN = 0
    SOFTMAX = 1
    SELF_ADVERSARIAL = 2


@dataclass(frozen=True)
class Loss(ABC):
    """Compares a query's true answer with its negatives. Without a `fused` form, it trains in plain torch."""

    margin: float
    temperature: float = 1.0

    name: ClassVar[str]
    default_margin: ClassVar[float] = 0.0
    uses: ClassVar[tuple[str, ...]] = ()  # those of `config.OPTIONAL_SETTINGS` that it reads
    fused: ClassVar[FusedLoss | None] = None

    def __init_subclass__(cls) -> None:
        cls.fused = vars(cls).get("fused")  # the parent's kernel computes the parent's loss

    def __call__(self, positive: Tensor, negatives: Tensor, counts: Tensor) -> Tensor:
        """The answers' scores [B], the negatives' [B, N], and which of those count (bool [B, N]) -> losses [B]."""
        return self.value(positive, negatives.masked_fill(~counts, MASKED), counts)

    @abstractmethod
    def value(self, positive: Tensor, negatives: Tensor, counts: Tensor) -> Tensor:
        """The same, where the negatives that do not count already have the score MASKED."""
