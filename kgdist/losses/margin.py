"""The margin ranking loss."""

from typing import override

from torch import Tensor

from kgdist.losses.base import FusedLoss, Loss


class Margin(Loss):
    """loss = mean_n max(0, margin + score_n - score_true)"""

    name, default_margin, fused = "margin", 1.0, FusedLoss.MARGIN

    @override
    def value(self, positive: Tensor, negatives: Tensor, counts: Tensor) -> Tensor:
        return (self.margin + negatives - positive[..., None]).relu().sum(-1) / counts.sum(-1).clamp_min(1)
