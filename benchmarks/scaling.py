"""How kgdist scales, among real processes in network namespaces with limited links. Needs root and iproute2.

python -m benchmarks.scaling EDGES [--only traffic link paced]

traffic  Each of 8 workers' bytes in an epoch, on EDGES and on a generated graph with 2,000 relations.
link     Real kernels on EDGES: one worker, and two on a fast and on a slow link. Each has one core.
paced    A small likeness of Freebase86m, with a wait in place of the kernels, beside what `kgdist plan` predicts.
"""

import json
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import graphs
from benchmarks.common import kgdist, parser_for, print_header, print_row
from benchmarks.network import namespaces
from benchmarks.paced import work
from kgdist.data.dataset import Dataset

ROW_BYTES = 404  # 100 floats and Adagrad's one
FREEBASE = (304_727_650, 86_054_151, 14_824)  # triples, entities and relations
SMALLER = 750
PACE = 32_000  # queries a second by all workers together, so that two cores can do all else for 16 of them
GPU_QUERIES = {"transg": 1e7, "transr": 5e6}
# Workers, hosts, and the Gbit/s of a host, which are slowed like its GPUs.
PACED = ((16, 2, 100), (8, 8, 100), (8, 1, 100))


class Epoch(NamedTuple):
    seconds: float
    bytes: list[float]  # sent and received by each worker's host, with the traffic inside it


def measure(
    dataset: Path,
    workers: int,
    hosts: int,
    options: Sequence[object] = (),
    bits: float | None = None,
    rate: float = 0,
    pinned: bool = False,
) -> Epoch:
    """The mean of the second and third of four epochs. In TransG, one of them ends in a revision.

    See `benchmarks.paced` for the `rate`."""
    local, cores = workers // hosts, sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, namespaces(hosts, bits) as (_, addresses):
        names, jobs = list(addresses), []
        shared = {"TORCHELASTIC_RUN_ID": "scaling", "MASTER_ADDR": addresses[names[0]], "MASTER_PORT": 29500}
        train = "train", "--data", dataset, "--out", f"{folder}/run", "--epochs=4", "--set=threads=1"
        arguments = list(map(str, (*train, "--set=validation.every=0", "--set=checkpoint.every=4", *options)))
        for rank in range(workers):
            own = {"RANK": rank, "WORLD_SIZE": workers, "LOCAL_RANK": rank % local, "LOCAL_WORLD_SIZE": local}
            environment = {key: str(value) for key, value in (shared | own).items()}
            place = names[rank // local], cores[rank : rank + 1] if pinned else cores
            jobs.append(multiprocessing.Process(target=work, args=(*place, environment, arguments, rate, Path(folder))))
            jobs[-1].start()
        while any(job.is_alive() for job in jobs) and not any(job.exitcode for job in jobs):
            multiprocessing.connection.wait([job.sentinel for job in jobs if job.is_alive()], timeout=1)
        for job in jobs:
            job.kill()  # if one has failed, the others would wait for it
            job.join()
        if any(job.exitcode for job in jobs):
            sys.exit(Path(folder, "output").read_text())
        logs = (Path(folder, f"{rank}.jsonl").read_text().splitlines() for rank in range(workers))
        ends = [(json.loads(lines[-4]), json.loads(lines[-2])) for lines in logs]
    seconds, moved = ([(last[key] - first[key]) / 2 for first, last in ends] for key in ("time", "bytes"))
    return Epoch(seconds[0], moved)


def traffic(edges: Path, folder: Path) -> None:
    print_header("Graph", "Median worker, MB", "In entity tables", "Largest over median")
    generated = graphs.imported(graphs.power_law(folder / "relations", 1_200_000, 400_000, 2000))
    for title, dataset in {"EDGES": edges, "2,000 relations": generated}.items():
        moved = measure(dataset, 8, 8, ["--set=negatives.count=20"]).bytes
        middle, table = median(moved), Dataset(dataset).partitions.entities * ROW_BYTES
        print_row([title, f"{middle / 1e6:.0f}", f"{middle / table:.2f}", f"{max(moved) / middle:.2f}"])


def link(edges: Path, folder: Path) -> None:
    print_header("Workers", "Link", "Seconds an epoch", "Speed-up")
    alone, fast = (measure(edges, count, count, pinned=True).seconds for count in (1, 2))
    # Each of the two links would carry half of the 1.5 tables.
    bits = 8 * 0.75 * Dataset(edges).partitions.entities * ROW_BYTES / (0.6 * fast)
    slow = measure(edges, 2, 2, bits=bits, pinned=True).seconds
    for count, title, seconds in ((1, "", alone), (2, "unlimited", fast), (2, f"{bits / 1e6:.0f} Mbit/s", slow)):
        print_row([count, title, f"{seconds:.1f}", f"{alone / seconds:.2f}"])


def paced(edges: Path, folder: Path) -> None:
    triples, entities, relations = (round(size / SMALLER) for size in FREEBASE)
    dataset = graphs.imported(graphs.power_law(folder / "paced", triples, entities, relations, folded=SMALLER))
    print_header("Model", "Workers", "Hosts", "Gbit/s", "Seconds an epoch", "Efficiency", "Plan's seconds")
    for (workers, hosts, gbit), (model, queries) in product(PACED, GPU_QUERIES.items()):
        options = f"--model={model}", "--set=if_used.model.pretrain_epochs=0", "--set=negatives.count=1"
        rate, slowed = PACE / workers, gbit * PACE / workers / queries
        machines = f"--workers={workers}", f"--hosts={hosts}", f"--rate={rate}", f"--network-gbit={slowed}"
        predicted = kgdist("plan", "--data", dataset, *options, *machines)["epoch_seconds"][str(workers)]
        seconds = measure(dataset, workers, hosts, options, slowed * 1e9, rate).seconds
        efficiency = 2 * Dataset(dataset).triples["train"] / PACE / seconds
        print_row([model, workers, hosts, gbit, f"{seconds:.1f}", f"{efficiency:.0%}", f"{predicted:.1f}"])


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # as under torchrun
    os.environ.pop("GLOO_SOCKET_IFNAME", None)  # the hosts have interfaces of their own
    multiprocessing.set_forkserver_preload(["benchmarks.paced", "kgdist.training.api"])
    parts = {part.__name__: part for part in (traffic, link, paced)}
    parser = parser_for(__doc__, takes_graph=False)
    parser.add_argument("edges", type=Path, help="a file of triples")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        kgdist("import", "--train", arguments.edges, "--out", edges := Path(name, "edges"))
        for part in arguments.only:
            parts[part](edges, Path(name))


if __name__ == "__main__":
    main()
