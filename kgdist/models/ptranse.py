"""PTransE: TransE in which a path of relations is a translation too."""

from typing import ClassVar, override

from torch import Tensor

from kgdist.config import Config, Settings
from kgdist.errors import KgdistError
from kgdist.models.base import Stage
from kgdist.models.transe import TransE


class PTransE(TransE):
    """score(h, r, t) = -|h + r - t|, raised by sum_p R(p | h, t) Pr(r | p) / (1 + |p - r|)  (Lin et al., 2015)

    p is a path of one or two steps from h to t in train, and its vector is the sum of theirs. R is the chance that
    a random walk along p from h ends at t, and Pr the share of p's pairs that r joins too.
    """

    defaults: ClassVar[Settings] = TransE.defaults | {"model.reciprocal": True}

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if not self.config.reciprocal:
            raise KgdistError("ptranse needs model.reciprocal, since its paths also run against relations.")

    def path_distances(self, vectors: Tensor, relation: Tensor, path: Tensor) -> Tensor:
        """[n] |p - r|, for the rows of `vectors` [R, 1, D] in `relation` [n] and `path` [n, 3]. -1 is no step."""
        return self.distance((vectors[path.long(), 0] * (path >= 0)[..., None]).sum(1), vectors[relation.long(), 0])

    def path_fits(self, vectors: Tensor, relation: Tensor, path: Tensor) -> Tensor:
        """[n] between 0 and 1."""
        return 1 / (1 + self.path_distances(vectors, relation, path))

    def path_losses(self, vectors: Tensor, relation: Tensor, wrong: Tensor, path: Tensor) -> Tensor:
        """[n] a path should be nearer to its relation than to a wrong one, by a margin of 1."""
        near, far = (self.path_distances(vectors, rows, path) for rows in (relation, wrong))
        return (1 + near - far).relu()

    @override
    def stages(self, epochs: int) -> list[Stage]:
        return [Stage(self, epochs, after_epoch=lambda epoch, training: training.train_paths(self.path_losses, epoch))]

    @override
    def warm_stages(self, epochs: int) -> list[Stage]:
        return self.stages(epochs)
