"""Importing, ranking, starting and answering, and the time to a given quality.

python -m benchmarks.tasks FB15K [--pbg ENVIRONMENT] [--only import answers quality]
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq

import kgdist as api
from benchmarks import graphs
from benchmarks.common import (
    ROOT,
    kgdist,
    measured,
    parser_for,
    print_header,
    print_row,
    run,
    run_parts,
    split_file,
)
from benchmarks.peers import pbg
from kgdist import machine
from kgdist.data.dataset import Dataset

IMPORTED = 3_000_000


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return median(times)


def importing(arguments: argparse.Namespace, _: Path, folder: Path) -> None:
    print_header("Task", "kgdist", "Beside")
    table = pq.read_table(graphs.power_law(folder / "generated", IMPORTED, IMPORTED // 10, 1000) / "train")
    pyarrow.csv.write_csv(
        table, tsv := folder / "train.tsv", pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    )
    theirs = pbg.Pbg(arguments.pbg, folder / "importer", machine.cores()).import_triples(tsv)
    ours = measured("import", "--train", tsv, "--out", folder / "imported")[1]
    print_row(
        [
            "Import of 3M triples",
            f"{ours.seconds:.1f} s",
            f"PyTorch-BigGraph {theirs:.1f} s: {theirs / ours.seconds:.1f}x",
        ]
    )


def answers(_: argparse.Namespace, dataset: Path, folder: Path) -> None:
    print_header("Task", "kgdist", "Beside")
    print_row(["`kgdist --help`", f"{seconds(lambda: run(sys.executable, '-m', 'kgdist', '--help'), 5):.2f} s", ""])
    for model in ("complex", "transg"):
        options = "--model", model, "--epochs=1", "--set=validation.every=0"
        result, cost = measured("train", "--data", dataset, "--out", folder / model, *options)
        print_row(
            [f"`train` of {model}, less its epoch", f"{cost.seconds - result['history'][0]['seconds']:.1f} s", ""]
        )
        predictor, triple = api.Predictor(folder / model), api.components(folder / model)[0]
        query = {"relation": triple["relation"], "tail": triple["components"][0]["examples"][0]["tail"]}
        print_row(
            [
                f"A top-10 query to a loaded {model}",
                f"{1000 * seconds(lambda p=predictor, q=query: p.predict(**q), 200):.1f} ms",
                "",
            ]
        )

    opened = Dataset(dataset)
    queries, table = np.ones((2000, 200), np.float32), np.ones((opened.partitions.entities, 200), np.float32)
    scores = queries @ table.T
    limit = len(queries) / 2 / seconds(lambda: np.matmul(queries, table.T, out=scores), 9)
    for way, action in (
        ("command", lambda: kgdist("evaluate", folder / "complex")),
        ("function", lambda: api.evaluate(folder / "complex")),
    ):
        rate = opened.triples["test"] / seconds(action)
        print_row(
            [
                f"Filtered ranking, ComplEx, by the {way}",
                f"{rate:,.0f} triples/s",
                f"{rate / limit:.0%} of BLAS's product alone",
            ]
        )


def quality(arguments: argparse.Namespace, dataset: Path, folder: Path) -> None:
    print_header("Task", "kgdist", "Beside")
    cost = measured("train", "--data", dataset, "--out", folder / "transr", "--model=transr", "--epochs=5")[1]
    hits = kgdist("evaluate", folder / "transr")["filtered"]["hits_at_10"]
    print_row([f"Default TransR, 5 epochs: test Hits@10 {hits:.3f}", f"{cost.seconds:.0f} s", ""])

    (peer := pbg.Pbg(arguments.pbg, folder / "recipe", machine.cores())).import_triples(
        split_file(arguments.graph, "train")
    )
    theirs = (
        pbg.README_EPOCHS * 2 * Dataset(dataset).triples["train"] / mean(peer.rates("complex", pbg.README_RECIPE, 2))
    )
    cost = measured(
        "train", ROOT / "configs/bench/quick-complex-fb15k.yaml", "--data", dataset, "--out", folder / "quick"
    )[1]
    mrr = kgdist("evaluate", folder / "quick")["filtered"]["mrr"]
    print_row(
        [
            f"ComplEx: test MRR {mrr:.3f}",
            f"{cost.seconds:.0f} s",
            f"PyTorch-BigGraph {theirs:,.0f} s: {theirs / cost.seconds:.1f}x",
        ]
    )


if __name__ == "__main__":
    run_parts(parser_for(__doc__), {"import": importing, "answers": answers, "quality": quality})
