"""The loss of Sun et al. (2019), which weighs hard negatives most."""

from typing import override

from torch import Tensor
from torch.nn.functional import softplus

from kgdist.losses.base import FusedLoss, Loss


class SelfAdversarial(Loss):
    """loss = -log sigmoid(margin + score_true) - sum_n p_n log sigmoid(-margin - score_n)

    p is the softmax of temperature * score_n over the negatives, and has no gradient.
    """

    name, default_margin, fused = "self_adversarial", 6.0, FusedLoss.SELF_ADVERSARIAL
    uses = ("loss.temperature",)

    @override
    def value(self, positive: Tensor, negatives: Tensor, counts: Tensor) -> Tensor:
        hardness = (self.temperature * negatives).softmax(-1).detach()
        return softplus(-self.margin - positive) + (hardness * softplus(self.margin + negatives)).sum(-1)
