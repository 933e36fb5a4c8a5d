"""The table of docs/scale.md: what `kgdist plan` says of graphs that are too large to have here.

python -m benchmarks.estimates
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.common import print_header, print_row
from kgdist.data.partitions import Partitions
from kgdist.models import build_model, configure
from kgdist.training.memory import MB, USABLE, MemoryBudget
from kgdist.training.planning import estimate

GRAPHS = {"Freebase86m": (86_054_151, 304_727_650), "1B entities": (10**9, 10**10)}  # entities and triples
RELATIONS = 14_824
BUDGET = MemoryBudget(host=USABLE * 128e9, device=USABLE * 80e9)
SETTINGS = {"batch_size": 50_000, "negatives.count": 1000, "negatives.chunk_size": 1000, "memory.triples_mb": 4000}


def column(entities: int, triples: int, workers: int) -> dict[str, str]:
    count = max(1024, workers**2)
    dataset: Any = SimpleNamespace(
        partitions=Partitions(entities, count),
        relations=RELATIONS,
        triples={"train": triples, "valid": 0},
        is_weighted=False,
        bucket_sizes=np.broadcast_to(round(triples / count**2), (count, count)),
    )
    plan = estimate(build_model(configure(SETTINGS)), dataset, workers, BUDGET)
    traffic = plan["traffic_per_epoch_mb"]
    sizes = {
        "GB on a GPU": plan["device_memory_mb"],
        "GB on the host, for each GPU": plan["worker_memory_mb"],
        "GB in a checkpoint": plan["disk_mb"]["checkpoint"],
        "GB that a GPU sends to others in an epoch": traffic["between_workers"] / workers,
        "GB to and from the actor in an epoch, at most": traffic["relations_at_most"],
    }
    cells = {
        "Partitions": f"{count:,}",
        "They wait on the": plan["waiting_on"],
        "Rounds": plan["rounds"],
        "Merges": plan["merges"],
    }
    return cells | {title: f"{size * MB / 1e9:,.0f}" for title, size in sizes.items()}


def main() -> None:
    columns = {f"{name}, {n} GPUs": column(*size, n) for name, size in GRAPHS.items() for n in (8, 64)}
    print_header("", *columns)
    for title in next(iter(columns.values())):
        print_row([title, *(cells[title] for cells in columns.values())])


if __name__ == "__main__":
    main()
