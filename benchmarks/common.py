"""What the benchmarks share. They run kgdist through its command line, as users do."""

import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


def run(*command: object, **options: Any) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done


def kgdist(*arguments: object) -> Any:
    return json.loads(run(sys.executable, "-m", "kgdist", *arguments, "--json").stdout)


def split_file(graph: Path, split: str) -> Path:
    """A graph is a folder with train.tsv, valid.tsv and test.tsv, compressed or not."""
    return next(graph.glob(f"{split}.*"), None) or sys.exit(f"{graph} has no {split}.tsv")


def import_graph(graph: Path, out: Path) -> Path:
    splits = [part for split in ("train", "valid", "test") for part in (f"--{split}", split_file(graph, split))]
    kgdist("import", *splits, "--out", out)
    return out


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(titles)
    print("|" + "---|" * len(titles), flush=True)
