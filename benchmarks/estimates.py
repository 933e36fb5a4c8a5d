"""The table of docs/scale.md: what `kgdist plan` says of graphs that are too large to have here.

python -m benchmarks.estimates
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.common import print_header, print_row
from benchmarks.scaling import GPU_QUERIES
from kgdist.data.partitions import Partitions
from kgdist.models import build_model, configure
from kgdist.training.memory import MB, USABLE, MemoryBudget
from kgdist.training.planning import GPU_LOCAL_BYTES, estimate
from kgdist.training.timing import Degrees, Speeds

GRAPHS = {"Freebase86m": (86_054_151, 304_727_650), "1B entities": (10**9, 10**10)}  # entities and triples
CASES = (("Freebase86m", "transg"), ("Freebase86m", "transr"), ("1B entities", "transg"))
RELATIONS, PARTITIONS = 14_824, 1024
BUDGET = MemoryBudget(host=USABLE * 128e9, device=USABLE * 80e9)
SETTINGS = {"batch_size": 50_000, "negatives.count": 1000, "negatives.chunk_size": 1000, "memory.triples_mb": 4000}


def power_law(count: int, total: int, ranks: np.ndarray) -> np.ndarray:
    """The mean counts at some ranks, of `total` draws as `benchmarks.graphs.power_law` makes them."""
    return total * (np.cbrt((ranks + 1) / count) - np.cbrt(ranks / count))


@cache
def graph(entities: int, triples: int) -> Any:
    """A stand-in for a dataset. Every entity is the head of some triple."""
    dataset: Any = SimpleNamespace(
        partitions=Partitions(entities, PARTITIONS),
        relations=RELATIONS,
        triples={"train": triples, "valid": 0},
        is_weighted=False,
        bucket_sizes=np.broadcast_to(round(triples / PARTITIONS**2), (PARTITIONS, PARTITIONS)),
        relation_counts=lambda _: power_law(RELATIONS, triples, np.arange(RELATIONS)),
    )
    edges = np.unique(np.geomspace(1, entities + 1, 100_000).round()) - 1  # one entity stands for each range of ranks
    drawn = np.random.default_rng(0).poisson(power_law(entities, 2 * triples - entities, edges[:-1]))
    return dataset, Degrees(1 + drawn, np.diff(edges))


def column(entities: int, triples: int, model: str, workers: int) -> dict[str, str]:
    speeds = Speeds(GPU_QUERIES[model], 100e9 / 8, GPU_LOCAL_BYTES)
    built = build_model(configure(SETTINGS | {"model.name": model, "if_used.model.scales": True}))  # as by default
    plan = estimate(built, *graph(entities, triples), workers, BUDGET, 8, speeds)
    seconds, ideal = plan["epoch_seconds"][str(workers)], 2 * triples / speeds.queries / workers
    traffic = plan["traffic_per_epoch_mb"]
    sizes = {
        "GB on a GPU": plan["device_memory_mb"],
        "GB on the host, for each GPU": plan["worker_memory_mb"],
        "GB in a checkpoint": plan["disk_mb"]["checkpoint"],
        "GB of entities and triples that a GPU sends in an epoch": traffic["between_workers"] / workers,
        "GB of relations that it sends": traffic["relations"] / workers,
    }
    cells = {
        "What moves": plan["moves"],
        "Rounds": plan["rounds"],
        "Seconds an epoch": f"{seconds:,.1f}",
        "Efficiency": f"{ideal / seconds:.0%}",
    }
    return cells | {title: f"{size * MB / 1e9:,.0f}" for title, size in sizes.items()}


def main() -> None:
    columns = {f"{name}, {model}, {n} GPUs": column(*GRAPHS[name], model, n) for name, model in CASES for n in (8, 64)}
    print_header("", *columns)
    for title in next(iter(columns.values())):
        print_row([title, *(cells[title] for cells in columns.values())])


if __name__ == "__main__":
    main()
