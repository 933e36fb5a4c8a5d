"""A distributed trainer of knowledge-graph embeddings. Each command is one of the functions here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kgdist.errors import KgdistError

if TYPE_CHECKING:
    from kgdist.evaluation.api import classify, evaluate
    from kgdist.evaluation.comparison import compare
    from kgdist.evaluation.components import components
    from kgdist.extraction.api import extract
    from kgdist.importing.importer import import_triples
    from kgdist.importing.splitter import split
    from kgdist.inference.api import explain, neighbors, predict, score
    from kgdist.inference.export import export
    from kgdist.inference.module import RunModule
    from kgdist.inference.predictor import Predictor
    from kgdist.reporting.api import report
    from kgdist.rules.api import paths
    from kgdist.serving.api import serve
    from kgdist.training.adding import add
    from kgdist.training.api import train
    from kgdist.training.planning import plan
    from kgdist.tuning.api import tune
__all__ = [
    "KgdistError",
    "Predictor",
    "RunModule",
    "add",
    "classify",
    "compare",
    "components",
    "evaluate",
    "explain",
    "export",
    "extract",
    "import_triples",
    "neighbors",
    "paths",
    "plan",
    "predict",
    "report",
    "score",
    "serve",
    "split",
    "train",
    "tune",
]

# Loaded on first use, so that `kgdist --help` and the relation actor need not wait for torch.
_MODULES = {
    "import_triples": "kgdist.importing.importer",
    "split": "kgdist.importing.splitter",
    "plan": "kgdist.training.planning",
    "train": "kgdist.training.api",
    "tune": "kgdist.tuning.api",
    "evaluate": "kgdist.evaluation.api",
    "classify": "kgdist.evaluation.api",
    "components": "kgdist.evaluation.components",
    "compare": "kgdist.evaluation.comparison",
    "paths": "kgdist.rules.api",
    "predict": "kgdist.inference.api",
    "score": "kgdist.inference.api",
    "neighbors": "kgdist.inference.api",
    "Predictor": "kgdist.inference.predictor",
    "explain": "kgdist.inference.api",
    "RunModule": "kgdist.inference.module",
    "add": "kgdist.training.adding",
    "serve": "kgdist.serving.api",
    "export": "kgdist.inference.export",
    "report": "kgdist.reporting.api",
    "extract": "kgdist.extraction.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'kgdist' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
