"""Runs the papers' experiments and writes docs/papers.md.

python -m benchmarks.papers GRAPHS [--only PATTERN ...] [--jobs N]

GRAPHS has a folder for each graph (see `common.split_file`). Finished runs are kept in papers.json, and are
run again only if --only names them.
"""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from math import ceil
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from benchmarks import papers_page
from benchmarks.common import ROOT, import_graph, kgdist, measured, parser_for
from kgdist.config_files import read_settings

RECORDS = Path(__file__).with_suffix(".json")
CLASSIFIED = ("wn11", "fb13", "fb15k")
CONTROLS = {"transg": "transe", "ctransr": "transr"}


class Experiment(NamedTuple):
    graph: str
    arguments: tuple[str, ...]  # for `kgdist train`
    matches: str | None = None  # an experiment whose training time this one is continued to reach


def control_arguments(config: Path, model: str) -> tuple[str, ...]:
    """Another model, with those of the config's settings that it uses."""
    return f"--model={model}", *(
        f"--set=if_used.{key}={json.dumps(value)}" for key, value in read_settings(config).items()
    )


def experiments() -> dict[str, Experiment]:
    found, controls = {}, {}
    for path in sorted(ROOT.glob("configs/tuned/*.yaml")) + sorted(ROOT.glob("configs/paper/*.yaml")):
        name, (model, graph) = f"{path.parent.name}/{path.stem}", path.stem.split("-", 1)
        config = str(path.relative_to(ROOT))
        found[name] = Experiment(graph, (config,))
        if name.startswith("tuned") and model in CONTROLS:
            controls[f"control/{path.stem}"] = Experiment(graph, control_arguments(path, CONTROLS[model]), name)
        if name.startswith("paper/transr"):
            found[f"unif/{path.stem}"] = Experiment(graph, (config, "--set=negatives.side=unif"))
    baselines = {
        f"baseline/{model}-wn18": Experiment("wn18", (f"--model={model}", "--set=adapt=false"))
        for model in papers_page.BASELINES
    }
    return found | baselines | controls


def measure(experiment: Experiment, dataset: Path, least_seconds: float) -> dict[str, Any]:
    """Times are the processor's, on one thread, so that other work on the machine does not count."""
    with tempfile.TemporaryDirectory() as out:
        command = ("train", *experiment.arguments, "--data", dataset, "--out", out, "--set=threads=1")
        result, cost = measured(*command)
        seconds = cost.processor_seconds
        while seconds < least_seconds:
            history = result["history"]
            epochs = history[-1]["epoch"] + ceil((least_seconds - seconds) * len(history) / seconds)
            result, cost = measured(*command, f"--epochs={epochs}", "--set=validation.patience=0")
            seconds += cost.processor_seconds
        record = {"seconds": round(seconds), "epochs": result["history"][-1]["epoch"]}
        if experiment.graph in CLASSIFIED:
            record["accuracy"] = round(kgdist("classify", out)["accuracy"], 4)
        if experiment.graph not in ("wn11", "fb13"):
            result = kgdist("evaluate", out)
            record |= {
                f"{kind}_{key}": round(value, 4) for kind in ("raw", "filtered") for key, value in result[kind].items()
            }
            for category, part in result["by_category"].items() if experiment.graph == "fb15k" else ():
                record |= {
                    f"{side} {category}": round(part[side]["filtered"]["hits_at_10"], 4) for side in ("head", "tail")
                }
        return record


def main() -> None:
    parser = parser_for(__doc__, takes_graph=False)
    parser.add_argument("graphs", type=Path)
    parser.add_argument("--only", nargs="*", help="names such as 'tuned/*-wn18'; none just writes the page")
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side, each on one core")
    arguments, everything, lock = parser.parse_args(), experiments(), Lock()
    graphs = arguments.graphs.absolute()
    os.environ["OMP_NUM_THREADS"] = "1"
    os.chdir(ROOT)
    records = json.loads(RECORDS.read_text()) if RECORDS.exists() else {}
    if arguments.only is None:
        names = [name for name in everything if name not in records]
    else:
        names = list(dict.fromkeys(name for pattern in arguments.only for name in everything if fnmatch(name, pattern)))

    def work(name: str) -> None:
        experiment = everything[name]
        if experiment.matches in started:
            started[experiment.matches].result()
        least = records[experiment.matches]["seconds"] if experiment.matches else 0
        record = measure(experiment, datasets[experiment.graph], least)
        with lock:
            records[name] = record
            lines = (f"{json.dumps(key)}: {json.dumps(records[key])}" for key in sorted(records))
            RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
            print(name, record, flush=True)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        datasets = {
            graph: import_graph(graphs / graph, Path(folder, graph)) for graph in {everything[n].graph for n in names}
        }
        started = {}
        for name in names:
            started[name] = pool.submit(work, name)
        for future in started.values():
            future.result()
    (ROOT / "docs/papers.md").write_text(papers_page.page(records))


if __name__ == "__main__":
    main()
