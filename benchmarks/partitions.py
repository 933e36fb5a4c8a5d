"""Filtered test MRR with an eighth of the entities resident, beside that with all of them.

python -m benchmarks.partitions GRAPH|lattice [--set KEY=VALUE]...
"""

import tempfile
from pathlib import Path

from benchmarks import graphs
from benchmarks.common import import_graph, kgdist, parser_for, print_header, print_row


def main() -> None:
    parser = parser_for(__doc__, takes_graph=False)
    parser.add_argument("graph", help="a folder with train.tsv, valid.tsv and test.tsv, or `lattice` for 1M entities")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        is_generated = arguments.graph == "lattice"
        dataset = (
            graphs.imported(graphs.lattice(folder))
            if is_generated
            else import_graph(Path(arguments.graph), folder / "data")
        )
        options = "--data", dataset, "--set=checkpoint.every=1000", *(f"--set={s}" for s in arguments.settings)
        table = kgdist("plan", *options)["worker_memory_parts_mb"]["entities"]
        print_header("Resident", "MRR", "Hits@10", "Share of the MRR")
        whole = None
        for title, more in (("all", []), ("an eighth", [f"--set=memory.entities_mb={1.001 * table / 8}"])):
            kgdist("train", *options, "--out", folder / title, *more)
            metrics = kgdist("evaluate", folder / title)["filtered"]
            whole = whole or metrics["mrr"]
            print_row([title, f"{metrics['mrr']:.4f}", f"{metrics['hits_at_10']:.4f}", f"{metrics['mrr'] / whole:.1%}"])


if __name__ == "__main__":
    main()
