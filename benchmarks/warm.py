"""A warm start after a graph has grown by 5%, beside a cold run. Its old run saw all but a random 5% of train.

python -m benchmarks.warm GRAPH [--models NAME ...]
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.common import import_graph, kgdist, parser_for, print_header, print_row, split_file

FALLING_RATE = "--set=optimizer={decay: 0.6, decay_after: 1}"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--models", nargs="+", default=["transg", "complex"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        new = import_graph(arguments.graph, folder / "new")
        kgdist("split", split_file(arguments.graph, "train"), "--valid=0", "--test=0", "--out", folder / "all")
        triples = pq.read_table(folder / "all/train.parquet")
        pq.write_table(triples.filter(np.random.default_rng(0).random(len(triples)) < 1 / 1.05), folder / "old.parquet")
        valid = split_file(arguments.graph, "valid")
        kgdist("import", "--train", folder / "old.parquet", "--valid", valid, "--out", folder / "old")

        def train(model: str, title: str, data: Path, *options: object) -> tuple[int, str]:
            epoch = kgdist(
                "train", "--data", data, "--out", (run := folder / model / title), "--model", model, *options
            )["best"]["epoch"]
            return epoch, f"{kgdist('evaluate', run)['filtered']['mrr']:.4f}"

        print_header("Model", "Cold: best epoch", "Test MRR", "Warm: epochs", "Test MRR", "With a falling rate")
        for model in arguments.models:
            kgdist("train", "--data", folder / "old", "--out", folder / model / "old", "--model", model)
            cold = train(model, "cold", new)
            start = "--init-from", folder / model / "old", "--epochs", max(1, cold[0] // 5)
            warm, falling = train(model, "warm", new, *start), train(model, "falling", new, *start, FALLING_RATE)
            print_row([model, *cold, *warm, falling[1]])


if __name__ == "__main__":
    main()
