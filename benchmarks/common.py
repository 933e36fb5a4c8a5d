"""What the benchmarks share. They run kgdist through its command line, as users do."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
import psutil

ROOT = Path(__file__).parents[1]


def run(*command: object, **options: Any) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done


def kgdist(*arguments: object) -> Any:
    return measured(*arguments)[0]


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_mb: float  # of the largest process that it waited for


def measured(*arguments: object, until: Callable[[], bool] | None = None) -> tuple[Any, Cost]:
    """The result of a kgdist command, and what it took. It is stopped, with no result, once `until` holds."""
    command, began = [sys.executable, "-m", "kgdist", *map(str, arguments), "--json"], time.perf_counter()
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        while until and not until() and psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
        if until:
            os.kill(process.pid, signal.SIGTERM)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) != (128 + signal.SIGTERM if until else 0):
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
    return json.loads(output or "null"), Cost(
        time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    )


def split_file(graph: Path, split: str) -> Path:
    """A graph is a folder with train.tsv, valid.tsv and test.tsv, compressed or not."""
    return next(graph.glob(f"{split}.*"), None) or sys.exit(f"{graph} has no {split}.tsv")


def plain_copy(source: Path, target: Path) -> None:
    with fsspec.open(source, compression="infer") as file:
        target.write_bytes(file.read())


def import_graph(graph: Path, out: Path) -> Path:
    splits = [part for split in ("train", "valid", "test") for part in (f"--{split}", split_file(graph, split))]
    kgdist("import", *splits, "--out", out)
    return out


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(titles)
    print("|" + "---|" * len(titles), flush=True)
