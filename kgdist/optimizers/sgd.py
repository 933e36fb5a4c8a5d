"""Stochastic gradient descent."""

from typing import override

from torch import Tensor

from kgdist.optimizers.base import FusedOptimizer, Optimizer


class SGD(Optimizer):
    """row -= rate * gradient"""

    name, rate, fused = "sgd", 0.003, FusedOptimizer.SGD

    @override
    def direction(self, gradients: Tensor, state: dict[str, Tensor]) -> Tensor:
        return gradients
