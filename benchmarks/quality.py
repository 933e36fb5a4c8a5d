"""Test metrics of each model's default settings, by the number of workers.

python -m benchmarks.quality GRAPH --models transg transr --workers 1 2 4
"""

import tempfile
import time
from pathlib import Path

from benchmarks.common import import_graph, kgdist, parser_for, print_header, print_row
from kgdist.models import MODELS


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS))
    parser.add_argument("--workers", nargs="+", type=int, default=[1])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()

    print_header(
        "Model", "Workers", "Epochs", "Seconds", "MRR", "Hits@10", "MRR to first row's", "Entities in a worker"
    )
    with tempfile.TemporaryDirectory() as name:
        dataset = import_graph(arguments.graph, Path(name, "dataset"))
        for model in arguments.models:
            mrrs = []
            for workers in arguments.workers:
                out, began = Path(name, f"{model}-{workers}"), time.perf_counter()
                options = ("--model", model, "--workers", workers, *(f"--set={s}" for s in arguments.set))
                history = kgdist("train", "--data", dataset, "--out", out, *options)["history"]
                seconds, result = time.perf_counter() - began, kgdist("evaluate", out)
                mrrs.append(result["filtered"]["mrr"])
                held = max(epoch["most_entities_in_a_worker"] for epoch in history) / result["candidates"]
                quality = (f"{mrrs[-1]:.3f}", f"{result['filtered']['hits_at_10']:.3f}", f"{mrrs[-1] / mrrs[0]:.1%}")
                print_row([model, workers, history[-1]["epoch"], f"{seconds:.0f}", *quality, f"{held:.0%}"])


if __name__ == "__main__":
    main()
