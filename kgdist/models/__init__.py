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
    return Config.from_settings(_find(name).defaults_for(settings) | settings | {"model.name": name})


def _find(name: str) -> type[Model]:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]
