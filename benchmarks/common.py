"""What the benchmarks share. They run kgdist through its command line, as users do."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import fsspec

ROOT = Path(__file__).parents[1]


def parser_for(description: str | None, takes_graph: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if takes_graph:
        parser.add_argument("graph", type=Path, help="a folder with train.tsv, valid.tsv and test.tsv")
    return parser


def run_parts(
    parser: argparse.ArgumentParser, parts: dict[str, Callable[[argparse.Namespace, Path, Path], None]]
) -> None:
    """Call each part that `--only` names with the arguments, the imported graph and a scratch folder."""
    parser.add_argument("--pbg", type=Path, help="an environment with PyTorch-BigGraph; by default one is made")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        dataset = import_graph(arguments.graph, Path(name, "dataset"))
        for part in arguments.only:
            parts[part](arguments, dataset, Path(name))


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
    peak_mb: float  # of the command or its largest worker, without Ray


def measured(*arguments: object, until: Callable[[], bool] | None = None) -> tuple[Any, Cost]:
    """The result of a kgdist command, and what it took. It is stopped, with no result, once `until` holds."""
    command, began = [sys.executable, "-m", "kgdist", *map(str, arguments), "--json"], time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process, peak, looks = subprocess.Popen(command, stdout=output, stderr=log), 0.0, count()
        is_stopped = False
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if next(looks) % 10 == 0:
                peak = max(peak, _peak_mb(process.pid))
                if until and not is_stopped and (is_stopped := until()):
                    os.kill(process.pid, signal.SIGTERM)
            time.sleep(0.02)
        seconds, (_, status, usage) = time.perf_counter() - began, ended
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0), log.seek(0)
        if process.returncode != (128 + signal.SIGTERM) * is_stopped:
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
        return json.loads(output.read() or "null"), Cost(seconds, usage.ru_utime + usage.ru_stime, peak)


def _peak_mb(pid: int) -> float:
    """From Linux's high-water marks. The usage that `wait4` gives would count this process's memory too."""
    marks = [0]
    with suppress(OSError):
        for own in (pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
            marks += map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{own}/status").read_text()))
    return max(marks) / 1024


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
