"""Fits the settings that a user has left open to the device and the graph."""

from kgdist.config import Config, Settings
from kgdist.models.base import Model
from kgdist.models.registry import make_model

FEWEST_STEPS = 100  # of a worker's epoch. Fewer cost MRR.
LARGEST_BATCH = 50_000  # which fills a large GPU
CHUNKS_IN_A_BATCH, LARGEST_CHUNK = 100, 1000


def gpu_defaults(config: Config, triples: int, has_one_relation: bool) -> Settings:
    """For a worker with that many triples in an epoch. Where a chunk `has_one_relation`, a larger one is padding."""
    batch = min(LARGEST_BATCH, triples // FEWEST_STEPS // 1000 * 1000)
    if batch <= config.batch_size or config.negatives.kind != "shared" or config.optimizer.name != "adagrad":
        return {}
    chunk = min(LARGEST_CHUNK, 2 * batch // CHUNKS_IN_A_BATCH)
    if has_one_relation or chunk <= config.negatives.chunk_size:
        return {"batch_size": batch}
    return {"batch_size": batch, "negatives.chunk_size": chunk, "negatives.count": max(chunk, config.negatives.count)}


def fit_to_gpu(model: Model, triples: int) -> Model:
    """The model with `gpu_defaults` under all that was chosen, by the user or by the run that it goes on from."""
    is_projected = getattr(model.training_formula, "is_projected", True)
    fitted = gpu_defaults(model.whole_config, triples, is_projected)
    if not fitted or "batch_size" in model.chosen:
        return model
    open_keys = {key: value for key, value in fitted.items() if key not in model.chosen}
    return make_model(type(model), {}, model.whole_config.settings() | open_keys)
