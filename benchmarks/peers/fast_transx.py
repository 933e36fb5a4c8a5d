"""Fast-TransX. FAST_TRANSX names a folder with its programs transE, transH and transR.

Its `void*` functions need a `return`, or at -O3 it never ends.
"""

import time
from pathlib import Path

from benchmarks.common import run
from kgdist.config import Config
from kgdist.data.dataset import Dataset

EPOCHS = {"transe": 50, "transh": 20, "transr": 2}


def rate(programs: Path, dataset: Dataset, config: Config, cores: int, folder: Path) -> float:
    """Triples a second, from the difference that its epochs make to a run's time."""
    triples, name, dim = dataset.sample("train", None), config.model.name, config.model.dim
    folder.mkdir(exist_ok=True)
    (folder / "entity2id.txt").write_text(f"{dataset.partitions.entities}\n")
    (folder / "relation2id.txt").write_text(f"{dataset.relations}\n")
    (folder / "train2id.txt").write_text(
        f"{len(triples)}\n" + "".join(f"{h} {t} {r}\n" for h, r, t in triples.tolist())
    )

    def seconds(epochs: int) -> float:
        options = "-size", dim, "-sizeR", dim, "-thread", cores, "-nbatches", len(triples) // config.batch_size
        began = time.perf_counter()
        run(programs / f"trans{name[-1].upper()}", "-input", f"{folder}/", "-epochs", epochs, *options)
        return time.perf_counter() - began

    return EPOCHS[name] * len(triples) / (seconds(1 + EPOCHS[name]) - seconds(1))
