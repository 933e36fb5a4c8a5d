"""The speed of every model with its defaults, and the time of every command, on one graph.

python -m benchmarks.models GRAPH [--pykeen ENVIRONMENT] [--release CHECKOUT] [--only models commands relations]

A model that trains by autograd is set beside PyKEEN's, or else beside itself in a checkout of an older release.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa

import kgdist
from benchmarks.common import ROOT, measured, parser_for, print_header, print_row, run, run_parts, split_file
from kgdist.kernels.spec import Formula
from kgdist.models import MODELS, build_model, configure

IN_PYKEEN = ("rescal", "um", "se", "ntn", "kg2e")
# Through the API, in the checkout that is the current folder. The first ranking warms up, and counts as set-up.
RATES = """
import json, sys, tempfile, time, kgdist
data, model, ranked = sys.argv[1], sys.argv[2], int(sys.argv[3])
with tempfile.TemporaryDirectory() as out:
    settings = {"validation.every": 0} | ({"model.pretrain_epochs": 1} if model.endswith("transr") else {})
    epoch = kgdist.train(data=data, out=out, model=model, epochs=2, settings=settings)["history"][-1]
    kgdist.evaluate(out, limit=1)
    began = time.perf_counter()
    ranked = kgdist.evaluate(out, limit=ranked)["triples"]
    print(json.dumps([epoch["queries"] / epoch["seconds"], 2 * ranked / (time.perf_counter() - began)]))
"""
RANKED = 300


def models(arguments: argparse.Namespace, dataset: Path, folder: Path) -> None:
    print_header("Thousand queries a second", "Training", "Ranking", "Beside", "Training", "Ranking")
    for name in arguments.models or sorted(MODELS):
        config = configure({"model.name": name})
        is_fused = isinstance(build_model(config).training_formula, Formula)
        ours = json.loads(run(sys.executable, "-c", RATES, dataset, name, RANKED * (1 + 9 * is_fused), cwd=ROOT).stdout)
        peer, output = "", "[]"
        if name in IN_PYKEEN and arguments.pykeen:
            script, sizes = ROOT / "benchmarks/peers/pykeen_model.py", (config.model.dim, config.negatives.count)
            command = arguments.pykeen / "bin/python", script, arguments.graph, name, *sizes, config.batch_size
            peer, output = "PyKEEN", run(*command).stdout
        elif not is_fused and arguments.release:
            if not (older := folder / "older").exists():  # in that release's format
                splits = [f"--{split}={split_file(arguments.graph.resolve(), split)}" for split in ("train", "test")]
                run(sys.executable, "-m", "kgdist", "import", *splits, "--out", older, cwd=arguments.release)
            peer, output = (
                "release",
                run(sys.executable, "-c", RATES, older, name, RANKED, cwd=arguments.release).stdout,
            )
        ratios = [f"{own / other:.1f}x" for own, other in zip(ours, json.loads(output), strict=False)] or ["", ""]
        print_row([name, *(f"{rate / 1000:,.1f}" for rate in ours), peer, *ratios])


def commands(arguments: argparse.Namespace, dataset: Path, folder: Path) -> None:
    out, train = folder / "run", split_file(arguments.graph, "train")
    print_header("Command", "Seconds", "Peak MB")

    def timed(*command: object) -> object:
        result, cost = measured(*command)
        print_row([command[0], f"{cost.seconds:.1f}", f"{cost.peak_mb:,.0f}"])
        return result

    timed("import", "--train", train, "--out", folder / "again")
    timed("split", train, "--out", folder / "parts", "--valid", 0.01, "--test", 0.01)
    timed("plan", "--data", dataset)
    timed("train", "--data", dataset, "--out", out, "--epochs", 2)
    for name in ("evaluate", "classify", "components"):
        timed(name, out)
    triples = timed("score", out, train)[:200]
    timed("predict", out, "--head", triples[0]["head"], "--relation", triples[0]["relation"], "--exclude-known")
    timed("neighbors", out, triples[0]["head"])
    timed("export", out, "--out", folder / "vectors")
    timed("report", out, "--out", folder / "report.html")
    predictor, seconds = kgdist.Predictor(out), []
    for triple in triples:
        began = time.perf_counter()
        predictor.predict(head=triple["head"], relation=triple["relation"], exclude_known=True)
        seconds.append(time.perf_counter() - began)
    print_row(["a loaded `Predictor`, with `exclude_known`", f"{median(seconds):.4f}", ""])


def relations(*_: object) -> None:
    print_header("Relations of a million triples", "Seconds for an epoch of TransR")
    for count in (20, 20_000):
        rng = np.random.default_rng(0)
        table = pa.table(
            {name: rng.integers(n, size=10**6) for name, n in zip("hrt", (10**5, count, 10**5), strict=True)}
        )
        with tempfile.TemporaryDirectory() as out:
            settings = {"model.pretrain_epochs": 0}
            result = kgdist.train(data=table, out=out, model="transr", epochs=2, settings=settings, verbose=False)
        print_row([f"{count:,}", f"{result['history'][-1]['seconds']:.1f}"])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--pykeen", type=Path, help="an environment with PyKEEN")
    parser.add_argument("--release", type=Path, help="a checkout of an older release")
    parser.add_argument("--models", nargs="+")
    run_parts(parser, {"models": models, "commands": commands, "relations": relations})


if __name__ == "__main__":
    main()
