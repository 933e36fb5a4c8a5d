"""One worker of `benchmarks.scaling`: kgdist's command line in a network namespace, with a record of each epoch."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from kgdist.cli import main
from kgdist.kernels.spec import NONE
from kgdist.training import job, trainer


class PacedTrainer(trainer.Trainer):
    """Notes the time, and its host's bytes, as each epoch ends."""

    rate, log = 0.0, Path()

    def train_epoch(self, model: Any, *more: Any) -> tuple[float, int]:
        if self.rate:
            self._kernels[model] = mock.Mock(train=self._wait)
        result, devices = super().train_epoch(model, *more), psutil.net_io_counters(pernic=True)
        moved = devices["eth0"].bytes_sent + devices["eth0"].bytes_recv + devices["lo"].bytes_sent
        with (self.log / f"{self.world.rank}.jsonl").open("a") as file:
            print(json.dumps({"time": time.time(), "bytes": moved}), file=file)
        return result

    def _wait(self, step: Any, entities: Any, relations: Any, chunks: Any, chunks_per_step: int) -> float:
        time.sleep(int((chunks.known != NONE).sum()) / self.rate)
        return 1.0


def work(
    host: str, cores: list[int], environment: dict[str, str], arguments: list[str], rate: float, log: Path
) -> None:
    """With a `rate`, a wait of a second for that many queries replaces the training kernels. All else is real."""
    os.setns(os.open(f"/run/netns/{host}", os.O_RDONLY), os.CLONE_NEWNET)
    os.sched_setaffinity(0, cores)
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(log / "output", os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
    PacedTrainer.rate, PacedTrainer.log, sys.argv[1:] = rate, log, arguments
    with mock.patch.object(job, "Trainer", PacedTrainer):
        main()
