"""Runs PyTorch-BigGraph, in an environment of its own, with the settings of a kgdist config."""

import os
import re
import sys
from pathlib import Path

import fsspec

from benchmarks.common import ROOT, run
from kgdist.config import Config

REQUIREMENTS = ("torch==2.13.0", "torchbiggraph==1.0.0", "setuptools<80")
FORMULAS = {"distmult": ("diagonal", "dot"), "complex": ("complex_diagonal", "dot"), "transe": ("translation", "l2")}


def install(environment: Path = ROOT / ".venv-pbg") -> Path:
    if not (environment / "bin/torchbiggraph_train").exists():
        print(f"Installing PyTorch-BigGraph into {environment}", file=sys.stderr)
        run(sys.executable, "-m", "venv", environment)
        run(environment / "bin/pip", "install", *REQUIREMENTS)
    return environment


def rates(environment: Path, train_file: Path, config: Config, cores: int, folder: Path) -> list[float]:
    """Queries a second in each epoch, by its own clock, which leaves out its loading and saving."""
    operator, comparator = FORMULAS[config.model.name]
    settings = {
        "entity_path": "entities",
        "edge_paths": ["train_partitioned"],
        "checkpoint_path": "model",
        "entities": {"all": {"num_partitions": 1}},
        "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": operator}],
        "dynamic_relations": True,
        "comparator": comparator,
        "dimension": config.model.dim,
        "global_emb": False,
        "batch_size": config.batch_size,
        "num_batch_negs": 0,  # it then shares its uniform negatives among as many positives
        "num_uniform_negs": config.negatives.count,
        "loss_fn": config.loss.name,
        "lr": config.optimizer.learning_rate,
        "num_epochs": config.epochs,
        "workers": cores,
        "hogwild_delay": 0,
        "eval_fraction": 0,
    }
    folder.mkdir()
    (folder / "config.py").write_text(f"def get_torchbiggraph_config():\n    return {settings!r}\n")
    with fsspec.open(train_file, compression="infer") as source:
        (folder / "train.tsv").write_bytes(source.read())
    options = {"cwd": folder, "env": os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}}
    columns = ("--lhs-col=0", "--rel-col=1", "--rhs-col=2")
    run(environment / "bin/torchbiggraph_import_from_tsv", *columns, "config.py", "train.tsv", **options)
    done = run(environment / "bin/torchbiggraph_train", "config.py", **options)
    epochs = re.findall(r"Processed (\d+) edges in ([\d.]+) s", done.stdout + done.stderr)
    return [2 * int(triples) / float(seconds) for triples, seconds in epochs]  # it corrupts both sides
