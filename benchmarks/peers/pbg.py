"""PyTorch-BigGraph."""

import os
import re
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.common import ROOT, plain_copy, run
from kgdist.config import Config

REQUIREMENTS = ("torch==2.16.0", "torchbiggraph==1.0.0", "setuptools<80")
FORMULAS = {"distmult": ("diagonal", "dot"), "complex": ("complex_diagonal", "dot"), "transe": ("translation", "l2")}
README_EPOCHS = 50
README_RECIPE = {"dimension": 400, "num_uniform_negs": 1000, "loss_fn": "softmax", "lr": 0.1}  # for FB15K


def install(environment: Path = ROOT / ".venv-pbg") -> Path:
    if not (environment / "bin/torchbiggraph_train").exists():
        print(f"Installing PyTorch-BigGraph into {environment}", file=sys.stderr)
        run(sys.executable, "-m", "venv", environment)
        run(environment / "bin/pip", "install", *REQUIREMENTS)
    return environment


def like(config: Config) -> dict[str, Any]:
    return {
        "dimension": config.model.dim,
        "batch_size": config.batch_size,
        "num_batch_negs": 0,  # it then shares its uniform negatives among as many positives
        "num_uniform_negs": config.negatives.count,
        "loss_fn": config.loss.name,
        "lr": config.optimizer.learning_rate,
    }


class Pbg:
    def __init__(self, environment: Path | None, folder: Path, cores: int) -> None:
        self._programs, self._folder, self._cores = (environment or install()).absolute() / "bin", folder, cores
        folder.mkdir()

    def import_triples(self, train_file: Path) -> float:
        """Returns the seconds that it took."""
        plain_copy(train_file, self._folder / "train.tsv")
        self._configure("complex", {"dimension": 2})
        began = time.perf_counter()
        self._run(
            "torchbiggraph_import_from_tsv", "--lhs-col=0", "--rel-col=1", "--rhs-col=2", "config.py", "train.tsv"
        )
        return time.perf_counter() - began

    def rates(self, model: str, settings: dict[str, Any], epochs: int) -> list[float]:
        """Queries a second in each epoch, by its own clock, which leaves out its loading and saving."""
        self._configure(model, settings | {"num_epochs": epochs})
        found = re.findall(r"Processed (\d+) edges in ([\d.]+) s", self._run("torchbiggraph_train", "config.py"))
        return [2 * int(triples) / float(seconds) for triples, seconds in found]  # it corrupts both sides

    def _configure(self, model: str, settings: dict[str, Any]) -> None:
        operator, comparator = FORMULAS[model]
        settings = settings | {
            "entity_path": "entities",
            "edge_paths": ["train_partitioned"],
            "checkpoint_path": f"{model}-{settings['dimension']}",
            "entities": {"all": {"num_partitions": 1}},
            "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": operator}],
            "dynamic_relations": True,
            "comparator": comparator,
            "global_emb": False,
            "workers": self._cores,
            "hogwild_delay": 0,
            "eval_fraction": 0,
        }
        (self._folder / "config.py").write_text(f"def get_torchbiggraph_config():\n    return {settings!r}\n")

    def _run(self, program: str, *arguments: str) -> str:
        environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        done = run(self._programs / program, *arguments, cwd=self._folder, env=environment)
        return done.stdout + done.stderr
