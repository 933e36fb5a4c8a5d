"""The losses, one file each. A subclass of `Loss` in this folder is found by its `name`."""

from kgdist.losses.base import Loss
from kgdist.registry import discover

LOSSES = discover(__name__, Loss)  # type: ignore[type-abstract]
