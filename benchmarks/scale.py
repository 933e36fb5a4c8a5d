"""Every command on generated power-law graphs, in bounded memory. The larger takes 25 GB of TMPDIR.

python -m benchmarks.scale [--millions 10 100]
"""

import tempfile
from pathlib import Path

from benchmarks import graphs
from benchmarks.common import Cost, measured, parser_for, print_header, print_row

RELATIONS = 1000
RESIDENT_SHARE = 1 / 8


def show(millions: int, step: str, cost: Cost, note: str = "") -> None:
    print_row([f"{millions}M", step, f"{cost.seconds:,.1f}", f"{cost.peak_mb:,.0f}", note])


def measure(millions: int, folder: Path) -> None:
    entities, data, run = millions * 100_000, folder / "dataset", folder / "run"
    graph = graphs.power_law(folder / "graph", millions * 1_000_000, entities, RELATIONS)
    show(millions, "import", measured(*graphs.import_arguments(graph, data))[1])

    cap = 1.01 * RESIDENT_SHARE * entities * 404 / 2**20
    options = (
        "--data",
        data,
        "--workers=2",
        f"--set=memory.entities_mb={cap}",
        "--set=memory.triples_mb=0",
        "--set=validation.every=0",
    )
    train = "train", *options, "--out", run, "--epochs=1"
    halfway = f"--set=checkpoint.minutes={millions / 50}"
    show(
        millions,
        "train, stopped at a checkpoint",
        measured(*train, halfway, until=lambda: any(run.glob("*/*/checkpoint.json")))[1],
    )
    result, cost = measured(*train)
    (epoch,), planned = result["history"], measured("plan", *options)[0]["worker_memory_mb"]
    show(
        millions,
        "train, resumed",
        cost,
        f"{epoch['queries'] / epoch['seconds'] / 1000:,.0f}k queries/s; planned {planned:,.0f} MB",
    )
    show(millions, "evaluate", measured("evaluate", run)[1])
    show(millions, "predict", measured("predict", run, "--head=7", "--relation=3", "--exclude-known")[1])
    show(millions, "export", measured("export", run, "--out", folder / "export")[1])


def main() -> None:
    parser = parser_for(__doc__, takes_graph=False)
    parser.add_argument("--millions", type=int, nargs="+", default=[10, 100], help="of triples, ten to an entity")
    print_header("Triples", "Command", "Seconds", "Peak of one process, MB", "")
    for millions in parser.parse_args().millions:
        with tempfile.TemporaryDirectory() as folder:
            measure(millions, Path(folder))


if __name__ == "__main__":
    main()
