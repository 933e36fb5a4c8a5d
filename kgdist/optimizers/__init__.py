"""The optimisers, one file each. A subclass of `Optimizer` in this folder is found by its `name`."""

from kgdist.optimizers.base import Optimizer
from kgdist.registry import discover

OPTIMIZERS = discover(__name__, Optimizer)  # type: ignore[type-abstract]
