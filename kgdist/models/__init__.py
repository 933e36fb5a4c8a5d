"""The models: mathematics and default settings, one file each."""

from kgdist.config import Config, ModelConfig, Settings
from kgdist.errors import unknown
from kgdist.models.base import Model
from kgdist.models.complex import ComplEx
from kgdist.models.distmult import DistMult
from kgdist.models.transe import TransE
from kgdist.models.transg import TransG
from kgdist.models.transr import TransR

MODELS: dict[str, type[Model]] = {model.name: model for model in (ComplEx, DistMult, TransE, TransG, TransR)}


def build_model(config: ModelConfig) -> Model:
    return _find(config.name)(config)


def configure(settings: Settings) -> Config:
    """The user's settings, over the defaults of the model that they name."""
    model = _find(str(settings.get("model.name", ModelConfig().name)).lower())
    return Config.from_settings(model.defaults | settings | {"model.name": model.name})


def _find(name: str) -> type[Model]:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]
