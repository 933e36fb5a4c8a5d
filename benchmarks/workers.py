"""Two workers of one core each beside one, on a generated graph with hubs, and where their time goes.

python -m benchmarks.workers [--millions 3 10]
"""

import os
import tempfile
from pathlib import Path

from benchmarks import graphs
from benchmarks.common import kgdist, parser_for, print_header, print_row

PHASES = ("loading", "exchange", "actor", "waiting")


def compare(millions: int, folder: Path) -> None:
    dataset = graphs.imported(graphs.power_law(folder / "graph", millions * 1_000_000, millions * 100_000, 1000))
    cores, rates = sorted(os.sched_getaffinity(0)), []
    for workers in (1, 2):
        os.sched_setaffinity(0, cores[:workers])
        options = "--epochs=3", "--set=validation.every=0", "--set=checkpoint.every=3", f"--workers={workers}"
        epochs = kgdist("train", "--data", dataset, "--out", folder / str(workers), *options)["history"][1:]
        seconds = sum(epoch["seconds"] for epoch in epochs)
        rates.append(sum(epoch["queries"] for epoch in epochs) / seconds)
        shares = (f"{sum(epoch['seconds_in'][phase] for epoch in epochs) / seconds:.1%}" for phase in PHASES)
        print_row([f"{millions}M", workers, f"{rates[-1] / 1000:,.0f}", f"{rates[-1] / rates[0]:.2f}", *shares])
    os.sched_setaffinity(0, cores)


def main() -> None:
    parser = parser_for(__doc__, takes_graph=False)
    parser.add_argument("--millions", type=int, nargs="+", default=[3, 10], help="of triples, ten to an entity")
    print_header("Triples", "Workers", "Thousand queries/s", "Ratio", *PHASES)
    for millions in parser.parse_args().millions:
        with tempfile.TemporaryDirectory() as folder:
            compare(millions, Path(folder))


if __name__ == "__main__":
    main()
