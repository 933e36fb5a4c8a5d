"""Generated graphs, and plain ways to read what kgdist stored."""

import json
import random
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file

import kgdist


def grid(size):
    """Cells of a square, with steps between them. `beside` is symmetric."""
    steps = [("east", 1, 0), ("north", 0, 1), ("northeast", 1, 1), ("west", -1, 0), ("south", 0, -1)]
    steps += [("beside", 1, 0), ("beside", -1, 0)]
    return [
        (f"{x},{y}", name, f"{x + dx},{y + dy}")
        for x, y, (name, dx, dy) in product(range(size), range(size), steps)
        if 0 <= x + dx < size and 0 <= y + dy < size
    ]


def planted(size=10):
    """Points of a cube, with relations of one, two and four meanings: {triple: the number of its meaning}."""
    steps = {
        "x": [(1, 0, 0)],
        "y": [(0, 1, 0)],
        "z": [(0, 0, 1)],
        "one": [(1, 1, 0)],
        "two": [(2, 0, 1), (0, -1, 2)],
        "four": [(2, 1, 0), (-1, 2, 0), (0, -2, 1), (1, 0, -2)],
    }
    rng, meanings = random.Random(0), {}
    for point, (relation, own) in product(product(range(size), repeat=3), steps.items()):
        for meaning, step in enumerate(own):
            end = tuple(a + b for a, b in zip(point, step, strict=True))
            if all(0 <= x < size for x in end) and (len(own) == 1 or rng.random() < 0.6):
                meanings[str(point), relation, str(end)] = meaning
    return meanings


def at_random(count, entities, relations, seed=0):
    rows = np.random.default_rng(seed).integers([entities, relations, entities], size=(count, 3))
    return sorted({(f"e{h}", f"r{r}", f"e{t}") for h, r, t in rows})


def split(triples, held_out=40):
    triples = random.Random(0).sample(triples, len(triples))
    return {"valid": triples[:held_out], "test": triples[held_out : 2 * held_out], "train": triples[2 * held_out :]}


def table(triples):
    return pa.table(list(map(list, zip(*triples, strict=True))), names=["head", "relation", "tail"])


def tsv(triples):
    return "".join("\t".join(triple) + "\n" for triple in triples)


def import_splits(splits, out, **options):
    kgdist.import_triples(**{name: table(triples) for name, triples in splits.items()}, out=out, **options)
    return out


def labels(folder, vocabulary):
    return pq.read_table(Path(folder, f"{vocabulary}.parquet"))["label"].to_pylist()


def stored_ids(dataset, name):
    rows = pq.read_table(Path(dataset, name if name == "train" else f"{name}.parquet")).to_pylist()
    return [(row["head"], row["relation"], row["tail"]) for row in rows if row.get("truth", True)]


def stored_triples(dataset, name="train"):
    entities, relations = labels(dataset, "entities"), labels(dataset, "relations")
    return sorted((entities[h], relations[r], entities[t]) for h, r, t in stored_ids(dataset, name))


def history(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def checkpoint_folder(run, epoch=None):
    epoch = epoch or history(run)[-1]
    return Path(run, "checkpoints", f"{epoch['stage']}-{epoch['epoch']:05d}")


def checkpoint_bytes(run):
    return {path.name: path.read_bytes() for path in checkpoint_folder(run).glob("*.safetensors")}


def parameters(run, epoch=None):
    """The entity tables and the relation tables of an epoch, by default the last."""
    folder = checkpoint_folder(run, epoch)
    parts = [load_file(path) for path in sorted(folder.glob("entities-*"))]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, load_file(
        folder / "relations.safetensors"
    )


def cli(*arguments, **options):
    command = [sys.executable, "-m", "kgdist", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
