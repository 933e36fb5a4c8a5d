"""Fits the settings that a user has left open to the device and the graph."""

from functools import partial

import numpy as np

from kgdist.config import Config, Settings
from kgdist.data.dataset import HEAD, TAIL, Dataset, Triples
from kgdist.models.base import Graph, Model
from kgdist.models.registry import make_model

FEWEST_STEPS = 100  # of a worker's epoch. Fewer cost MRR.
LARGEST_BATCH = 50_000  # which fills a large GPU
CHUNKS_IN_A_BATCH, LARGEST_CHUNK = 100, 1000
SCHEDULE = {"optimizer.decay", "optimizer.decay_after", "optimizer.floor"}
MOST_SEARCHED, SAMPLE = 5_000_000, 2000  # triples, for `joined_share`


def gpu_defaults(config: Config, triples: int, has_one_relation: bool) -> Settings:
    """For a worker with that many triples in an epoch. Where a chunk `has_one_relation`, a larger one is padding."""
    batch = min(LARGEST_BATCH, triples // FEWEST_STEPS // 1000 * 1000)
    if batch <= config.batch_size:
        return {}
    chunk = min(LARGEST_CHUNK, 2 * batch // CHUNKS_IN_A_BATCH)
    if has_one_relation or chunk <= config.negatives.chunk_size:
        return {"batch_size": batch}
    return {"batch_size": batch, "negatives.chunk_size": chunk, "negatives.count": max(chunk, config.negatives.count)}


def graph_defaults(model: Model, dataset: Dataset) -> Settings:
    """Those of the model's defaults for this graph that nothing has overruled."""
    graph = Graph(dataset.partitions.entities, dataset.triples["train"], partial(joined_share, dataset))
    taken = model.chosen | SCHEDULE if model.chosen & SCHEDULE else model.chosen
    return (
        {key: value for key, value in model.graph_defaults(graph).items() if key not in taken} if _adapts(model) else {}
    )


def adapt(model: Model, dataset: Dataset, gpus: int) -> Model:
    """The model with the defaults for the graph and that many GPUs, under all that a user or a run has chosen."""
    chosen = {key: value for key, value in model.whole_config.settings().items() if key in model.chosen}
    fitted = graph_defaults(model, dataset)
    adapted = make_model(type(model), {}, fitted | chosen) if fitted else model
    if not gpus or not _adapts(model) or "batch_size" in chosen:
        return adapted
    has_one_relation = getattr(adapted.training_formula, "is_projected", True)
    fitted |= gpu_defaults(adapted.whole_config, dataset.triples["train"] // gpus, has_one_relation)
    return make_model(type(model), {}, fitted | chosen)


def joined_share(dataset: Dataset) -> float:
    """The share of valid, or else of train, whose two entities another training triple joins. 0 for a large graph."""

    def pairs(triples: Triples) -> np.ndarray:
        return np.sort(triples[:, [HEAD, TAIL]]) @ np.array([dataset.partitions.entities, 1])

    if dataset.triples["train"] > MOST_SEARCHED:
        return 0.0
    split = "valid" if dataset.triples["valid"] else "train"
    asked, known = pairs(dataset.sample(split, SAMPLE)), np.sort(pairs(dataset.sample("train", None)))
    return float(np.mean(known.searchsorted(asked, side="right") - known.searchsorted(asked) > (split == "train")))


def _adapts(model: Model) -> bool:
    """The papers' way, with SGD or one negative, needs hundreds of epochs at one rate."""
    config = model.whole_config
    return config.adapt and config.negatives.kind == "shared" and config.optimizer.name == "adagrad"
