"""Generated graphs of any size, as Parquet files of integer labels."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import kgdist

AT_ONCE = 1 << 22


def power_law(folder: Path, triples: int, entities: int, relations: int, held_out: int = 1000, folded: int = 1) -> Path:
    """Chances fall as the rank to the power -2/3, so there are hubs. Every entity is the head of some triple.

    The hubs have the shares that they would have among `folded` times as many entities.
    """
    rng = np.random.default_rng(0)

    def draw(count: int, size: int) -> np.ndarray:
        return (rng.random(size) ** 3 * count * (folded if count == entities else 1)).astype(np.int64) % count

    (folder / "train").mkdir(parents=True)
    for first in range(0, triples, AT_ONCE):
        number = np.arange(first, min(first + AT_ONCE, triples))
        heads = np.where(number < entities, number, draw(entities, len(number)))
        _write(folder / f"train/{first:012d}.parquet", heads, draw(relations, len(number)), draw(entities, len(number)))
    for split in ("valid", "test"):
        _write(folder / f"{split}.parquet", *(draw(count, held_out) for count in (entities, relations, entities)))
    return folder


def lattice(folder: Path, side: int = 10, axes: int = 6, relations: int = 24, share: float = 0.4) -> Path:
    """A graph with structure to learn: side ** axes points, and relations that each take a fixed short step."""
    rng, shape = np.random.default_rng(0), (side,) * axes
    points, parts = np.stack(np.unravel_index(np.arange(side**axes), shape), axis=1), []
    steps = np.concatenate(
        [
            np.eye(axes, dtype=int),
            rng.integers(-1, 2, (relations - axes, axes)) * (rng.random((relations - axes, axes)) < 0.7),
        ]
    )
    for relation, step in enumerate(steps):
        ends = points + step
        heads = np.flatnonzero(((ends >= 0) & (ends < side)).all(axis=1) & (rng.random(len(points)) < share))
        parts.append(
            np.stack([heads, np.full(len(heads), relation), np.ravel_multi_index(ends[heads].T, shape)], axis=1)
        )
    triples = rng.permutation(np.concatenate(parts))
    (folder / "train").mkdir(parents=True)
    for name, part in (("valid", triples[:1000]), ("test", triples[1000:3000]), ("train/all", triples[3000:])):
        _write(folder / f"{name}.parquet", *part.T)
    return folder


def import_arguments(graph: Path, out: object) -> list[object]:
    splits = {"train": "train", "valid": "valid.parquet", "test": "test.parquet"}
    return ["import", *(f"--{split}={graph / name}" for split, name in splits.items()), "--out", out]


def imported(graph: Path) -> Path:
    kgdist(*import_arguments(graph, graph / "dataset"))
    return graph / "dataset"


def _write(path: Path, *columns: np.ndarray) -> None:
    pq.write_table(pa.table(list(map(np.ascontiguousarray, columns)), names=["head", "relation", "tail"]), path)
