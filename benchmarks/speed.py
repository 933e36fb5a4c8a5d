"""Training speed beside PyTorch-BigGraph, on the same cores in the same run.

python -m benchmarks.speed GRAPH
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import pbg
from benchmarks.common import ROOT, import_graph, kgdist, print_header, print_row, split_file
from kgdist.config import read_settings
from kgdist.distributed.team import Team
from kgdist.models import configure

SHARED_NEGATIVES = ROOT / "configs/bench/shared-negatives.yaml"
ONE_NEGATIVE = ROOT / "configs/bench/one-negative.yaml"


def steady(rates: list[float]) -> float:
    """In thousands. The first epoch, which may compile or warm caches, is left out."""
    return median(rates[1:]) / 1000


def kgdist_rate(config: Path, dataset: Path, *options: object) -> float:
    with tempfile.TemporaryDirectory() as out:
        history = kgdist("train", config, "--data", dataset, "--out", out, *options)["history"]
    return steady([epoch["queries"] / epoch["seconds"] for epoch in history])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path, help="a folder with train.tsv, valid.tsv and test.tsv, such as FB15K")
    parser.add_argument("--pbg", type=Path, help="an environment with PyTorch-BigGraph; by default one is made")
    arguments = parser.parse_args()
    environment, cores = (arguments.pbg or pbg.install()).absolute(), Team().threads()

    with tempfile.TemporaryDirectory() as name:
        dataset = import_graph(arguments.graph, Path(name, "dataset"))
        print(f"Workload A on {cores} cores, thousand queries a second\n")
        print_header("Model", "PyTorch-BigGraph", "kgdist", "Ratio", f"kgdist --workers {cores}", "Ratio")
        for model in pbg.FORMULAS:
            config = configure(read_settings(SHARED_NEGATIVES) | {"model.name": model})
            peer = steady(
                pbg.rates(environment, split_file(arguments.graph, "train"), config, cores, Path(name, model))
            )
            ours = [kgdist_rate(SHARED_NEGATIVES, dataset, "--model", model, "--workers", n) for n in (1, cores)]
            print_row(
                [model, f"{peer:,.0f}", *(cell for rate in ours for cell in (f"{rate:,.0f}", f"{rate / peer:.1f}x"))]
            )

        print("\nWith no peer, one worker, thousand queries a second\n")
        print_header("Model", "Workload A", "Workload B")
        for model in ("transe", "transg", "transr"):
            rates = (kgdist_rate(config, dataset, "--model", model) for config in (SHARED_NEGATIVES, ONE_NEGATIVE))
            print_row([model, *(f"{rate:,.0f}" for rate in rates)])


if __name__ == "__main__":
    main()
