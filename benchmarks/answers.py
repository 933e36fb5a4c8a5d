"""How far a run's answers can be trusted and used: their calibration, `add`, and the server.

python -m benchmarks.answers RUN GRAPH [--only calibration add serve]

GRAPH is the run's. For `add` it also has new-genes.tsv, new-genes-test.tsv and nodes.tsv, compressed or not.
"""

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import psutil
from sklearn.metrics import roc_auc_score

import kgdist
from benchmarks.common import measured, parser_for, print_header, print_row, split_file
from kgdist.inference.reading import read_triples

CLIENTS, REQUESTS, QUESTIONS = 32, 10_000, 500


def triples(graph: Path, name: str) -> list[tuple[str, str, str]]:
    return [tuple(row.values()) for row in read_triples(split_file(graph, name), None, None).to_pylist()]


def calibration(run: Path, graph: Path) -> None:
    """Each test triple asks for its tail. Other held-out answers are passed over, as in a filtered rank."""
    test, bins = triples(graph, "test"), np.linspace(0, 1, 11)[1:-1]
    held_out, rows = {*test, *triples(graph, "valid")}, []
    for (h, r, t), found in zip(
        test, kgdist.predict(run, queries=[(h, r, "?") for h, r, _ in test], top=200), strict=True
    ):
        unknown = [answer for answer in found["answers"] if "known" not in answer]
        first = next(a for a in unknown if a["entity"] == t or (h, r, a["entity"]) not in held_out)
        rows.append((first["score"], first["probability"], first["entity"] == t))
    scores, chances, hits = np.array(rows).T
    error = np.abs(np.bincount(np.digitize(chances, bins), chances - hits)).sum() / len(hits)
    print_header("Hits of the top answer", "AUC of its score", "AUC of its probability", "Expected calibration error")
    print_row(
        f"{value:.3f}" for value in (hits.mean(), roc_auc_score(hits, scores), roc_auc_score(hits, chances), error)
    )


def add(run: Path, graph: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        new, given = Path(folder, "run"), split_file(graph, "new-genes")
        cost = measured("add", run, given, "--out", new, "--entities", split_file(graph, "nodes"))[1]
        kgdist.import_triples(given, test=split_file(graph, "new-genes-test"), out=Path(folder, "asked"))
        result = kgdist.evaluate(new, data=Path(folder, "asked"), side="tail")
    kinds = [kind for kind in ("baseline", "without_paths", "filtered") if kind in result]
    print_header("Seconds", *(f"Tail MRR, {kind}" for kind in kinds))
    print_row([f"{cost.seconds:.1f}", *(f"{result[kind]['mrr']:.3f}" for kind in kinds)])


def serve(run: Path, graph: Path) -> None:
    bodies = [{"head": h, "relation": r, "exclude_known": True} for h, r, _ in triples(graph, "test")[:QUESTIONS]]
    command = [sys.executable, "-m", "kgdist", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            client, memory = (
                httpx.Client(base_url=url, trust_env=False, timeout=60),
                psutil.Process(server.pid).memory_info,
            )

            def ask(body: dict[str, object]) -> tuple[bytes, float]:
                began = time.perf_counter()
                return client.post("/predict", json=body).raise_for_status().content, time.perf_counter() - began

            (alone, seconds), before = zip(*map(ask, bodies), strict=True), memory().rss
            with ThreadPoolExecutor(CLIENTS) as pool:
                together = [reply for reply, _ in pool.map(ask, bodies * (REQUESTS // len(bodies)))]
            differing = sum(reply != alone[number % len(alone)] for number, reply in enumerate(together))
            print_header("Median, ms", f"Replies to {CLIENTS} clients", "That differ", "MB before", "MB after")
            print_row([f"{1000 * median(seconds):.1f}", len(together), differing, before >> 20, memory().rss >> 20])
        finally:
            server.terminate()


def main() -> None:
    parts, parser = {"calibration": calibration, "add": add, "serve": serve}, parser_for(__doc__, takes_graph=False)
    parser.add_argument("run", type=Path)
    parser.add_argument("graph", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.only:
        parts[part](arguments.run, arguments.graph)


if __name__ == "__main__":
    main()
