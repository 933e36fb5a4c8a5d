"""A distributed trainer of knowledge-graph embeddings. Each command is one of the functions here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kgdist.errors import KgdistError

if TYPE_CHECKING:
    from kgdist.data.importer import import_triples
    from kgdist.evaluation.api import classify, evaluate
    from kgdist.evaluation.meanings import components
    from kgdist.extraction.api import extract
    from kgdist.training.api import train

__all__ = ["KgdistError", "classify", "components", "evaluate", "extract", "import_triples", "train"]

# Loaded on first use, so that `kgdist --help` and the relation actor need not wait for torch.
_MODULES = {
    "classify": "kgdist.evaluation.api",
    "extract": "kgdist.extraction.api",
    "components": "kgdist.evaluation.meanings",
    "evaluate": "kgdist.evaluation.api",
    "import_triples": "kgdist.data.importer",
    "train": "kgdist.training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'kgdist' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
