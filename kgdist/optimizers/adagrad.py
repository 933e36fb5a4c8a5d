"""Row-wise Adagrad, as in PyTorch-BigGraph."""

from typing import override

from torch import Tensor

from kgdist.optimizers.base import FusedOptimizer, Optimizer

EPSILON = 1e-10


class Adagrad(Optimizer):
    """row -= rate * gradient / sqrt(a), where a sums the mean squares of all the row's gradients so far"""

    name, rate, l1_rate, fused = "adagrad", 0.07, 0.07, FusedOptimizer.ADAGRAD
    sums = True

    def state_shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        """One number for each row."""
        return {"adagrad": ()}

    @override
    def direction(self, gradients: Tensor, state: dict[str, Tensor]) -> Tensor:
        state["adagrad"] += gradients.square().mean(-1)
        return gradients / (state["adagrad"][:, None].sqrt() + EPSILON)
