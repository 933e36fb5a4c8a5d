"""Thousands of queries a second beside the peers, on the same cores in the same run.

python -m benchmarks.speed FB15K [--pbg ENVIRONMENT] [--dglke ENVIRONMENT] [--only A B models]
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import mean, median
from typing import Any

import kgdist as api
from benchmarks.common import ROOT, kgdist, parser_for, print_header, print_row, run_parts, split_file
from benchmarks.peers import dglke, fast_transx, pbg
from kgdist import machine
from kgdist.config import Settings
from kgdist.config_files import read_settings
from kgdist.data.dataset import Dataset
from kgdist.models import configure
from kgdist.models.base import Declarations, Initializer, Table
from kgdist.models.registry import ModelChoice
from kgdist.models.transg.model import TransG

SHARED_NEGATIVES = ROOT / "configs/bench/shared-negatives.yaml"
ONE_NEGATIVE = ROOT / "configs/bench/one-negative.yaml"
WORKLOAD_A: dict[str, Settings] = {name: {"model.name": name} for name in ("distmult", "complex", "transe", "rotate")}
WORKLOAD_A |= {
    "transe l1": {"model.name": "transe", "model.distance": "l1"},
    "transr": {"model.name": "transr", "model.dim": 100},
}


def timed_epochs(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The last stage's epochs but the first, which may compile or warm caches."""
    history = result["history"]
    return [epoch for epoch in history if epoch["stage"] == history[-1]["stage"]][1:]


def train(config: Path, dataset: Path, settings: Settings) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as out:
        options = (f"--set={key}={value}" for key, value in settings.items())
        return timed_epochs(kgdist("train", config, "--data", dataset, "--out", out, *options))


def rate(epochs: list[dict[str, Any]]) -> float:
    return median(epoch["queries"] / epoch["seconds"] for epoch in epochs)


def compare(case: str, peers: list[float | None], ours: float) -> None:
    best = max(filter(None, peers), default=None)
    cells = (f"{value / 1000:,.{int(value < 10_000)}f}" if value else "" for value in (*peers, ours))
    print_row([case, *cells, f"{ours / best:,.1f}x" if best else ""])


def workload_a(arguments: argparse.Namespace, dataset: Path, folder: Path) -> None:
    print_header("Workload A", "DGL-KE", "PyTorch-BigGraph", "kgdist", "Ratio")
    cores, triples = machine.cores(), split_file(arguments.graph, "train")
    (peer := pbg.Pbg(arguments.pbg, folder / "pbg", cores)).import_triples(triples)
    for case, settings in WORKLOAD_A.items():
        config = configure(read_settings(SHARED_NEGATIVES) | settings)
        peers = [
            arguments.dglke and dglke.rate(arguments.dglke, triples, case, config, cores, folder / "dglke"),
            max(peer.rates(case, pbg.like(config), epochs=2)) if case in pbg.FORMULAS else None,
        ]
        compare(case, peers, rate(train(SHARED_NEGATIVES, dataset, settings | {"epochs": 4})))


def workload_b(_: argparse.Namespace, dataset: Path, folder: Path) -> None:
    print_header("Workload B", "Fast-TransX", "kgdist", "Ratio")
    for name in fast_transx.EPOCHS:
        config, programs = configure(read_settings(ONE_NEGATIVE) | {"model.name": name}), os.environ.get("FAST_TRANSX")
        peer = (
            fast_transx.rate(Path(programs), Dataset(dataset), config, machine.cores(), folder / "ids")
            if programs
            else None
        )
        # Equally many epochs, since both get faster as more triples come within the margin.
        settings = {"model.name": name, "epochs": 1 + fast_transx.EPOCHS[name]}
        compare(name, [peer], rate(train(ONE_NEGATIVE, dataset, settings)))


class FullTransG(TransG):
    """All its components are alive from the start."""

    def relation_tables(self, start: Initializer) -> Declarations:
        count = self.config.max_components
        return {
            **super().relation_tables(start),
            "vector": Table(start.random(count, self.dim), components=True, regularised=True),
            "weight": Table(start.full(1 / count, count), trained=False),
        }


def models(_: argparse.Namespace, dataset: Path, __: Path) -> None:
    def epochs(model: ModelChoice, settings: Settings) -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as out:
            result = api.train(SHARED_NEGATIVES, data=dataset, out=out, model=model, settings=settings, verbose=False)
        return timed_epochs(result)

    print_header("Model", "Components a relation", "Over", "Time")
    full = {"if_used.model.birth_interval": 1000, "epochs": 4}
    for model, plain, settings in (
        ("transg", "transe", {"epochs": 13}),
        (FullTransG, "transe", full | {"if_used.model.max_components": 2}),
        (FullTransG, "transe", full | {"if_used.model.max_components": 4}),
        ("ctransr", "transr", {"model.dim": 100, "if_used.model.pretrain_epochs": 2, "epochs": 5}),
    ):
        base, own = epochs(plain, settings), epochs(model, settings)
        ratio = mean(epoch["seconds"] for epoch in own) / mean(epoch["seconds"] for epoch in base)
        print_row(
            [
                getattr(model, "name", model),
                f"{own[-1]['components'] / Dataset(dataset).relations:.2f}",
                plain,
                f"{ratio:.2f}x",
            ]
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--dglke", type=Path, help=dglke.__doc__)
    run_parts(parser, {"A": workload_a, "B": workload_b, "models": models})


if __name__ == "__main__":
    main()
