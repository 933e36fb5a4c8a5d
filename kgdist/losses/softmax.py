"""The cross-entropy of the true answer among its negatives."""

from typing import override

import torch
from torch import Tensor

from kgdist.losses.base import FusedLoss, Loss


class Softmax(Loss):
    """loss = -log(exp(s) / (exp(s) + sum_n exp(score_n))), where s = score_true - margin"""

    name, fused = "softmax", FusedLoss.SOFTMAX

    @override
    def value(self, positive: Tensor, negatives: Tensor, counts: Tensor) -> Tensor:
        positive = positive - self.margin
        return torch.cat([positive[..., None], negatives], dim=-1).logsumexp(-1) - positive
