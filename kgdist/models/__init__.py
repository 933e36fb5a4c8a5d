"""The models: mathematics and default settings. A subclass of `Model` in this folder is found by its `name`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kgdist.models.registry import MODELS, build_model, configure

__all__ = ["MODELS", "build_model", "configure"]


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that the relation actor can import a model's rules without torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("kgdist.models.registry"), name)
