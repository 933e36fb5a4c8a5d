"""The models: mathematics and default settings, one file each."""

from kgdist.config import Config, ModelConfig, Settings
from kgdist.errors import unknown
from kgdist.models import (
    complex,
    ctransr,
    distmult,
    kg2e,
    ntn,
    rescal,
    rotate,
    se,
    slm,
    sme,
    transe,
    transg,
    transh,
    transm,
    transr,
    um,
)
from kgdist.models.base import Model

SGD_RATE = 0.003
L1_RATE = 0.07  # for Adagrad

MODELS: dict[str, type[Model]] = {
    model.name: model
    for model in (
        transg.TransG,
        transr.TransR,
        ctransr.CTransR,
        transe.TransE,
        transh.TransH,
        transm.TransM,
        rotate.RotatE,
        distmult.DistMult,
        complex.ComplEx,
        rescal.RESCAL,
        rescal.LFM,
        um.UM,
        se.SE,
        sme.SME,
        sme.BilinearSME,
        slm.SLM,
        ntn.NTN,
        kg2e.KG2E,
    )
}


def build_model(config: Config) -> Model:
    return _find(config.model.name)(config)


def configure(settings: Settings) -> Config:
    """The user's settings, over the defaults of the model that they name."""
    name = str(settings.get("model.name", ModelConfig().name)).lower()
    defaults = _find(name).defaults_for(settings)
    return Config.from_settings(defaults | _fitting_rate(defaults, settings) | settings | {"model.name": name})


def _fitting_rate(defaults: Settings, settings: Settings) -> Settings:
    """A model's rate is for its own optimiser and distance. Another of those needs another rate."""
    optimizer = (defaults | settings).get("optimizer.name", "adagrad")
    if optimizer != defaults.get("optimizer.name", "adagrad"):
        return {"optimizer.learning_rate": SGD_RATE if optimizer == "sgd" else L1_RATE}
    return (
        {"optimizer.learning_rate": L1_RATE} if (optimizer, settings.get("model.distance")) == ("adagrad", "l1") else {}
    )


def _find(name: str) -> type[Model]:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]
