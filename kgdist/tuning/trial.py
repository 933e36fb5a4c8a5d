"""One trial, which needs nothing of the search but its arguments, so that it can run on any node."""

import logging
import time
from typing import NamedTuple

from kgdist.config import Settings
from kgdist.data.dataset import Dataset
from kgdist.distributed.process_group import ProcessGroup
from kgdist.isolation import torch_defaults
from kgdist.runs.history import Epoch
from kgdist.storage import scratch_folder
from kgdist.training.job import run_training
from kgdist.training.settings import resolve_model
from kgdist.training.trainer import Diverged


class Outcome(NamedTuple):
    """How a trial went."""

    state: str  # complete, pruned, fail, or late if the time ran out
    values: dict[int, float]  # on valid, by the number of the validation
    seconds: float


@torch_defaults()
def run_trial(data: str, settings: Settings, bars: dict[int, float], seconds: float) -> Outcome:
    """Train in this process for at most about that long, and stop at a validation whose value is below its bar."""
    model, began, state = resolve_model(settings | {"workers": 1}), time.monotonic(), "complete"
    values: dict[int, float] = {}

    def watch(epoch: Epoch) -> bool:
        nonlocal state
        if "valid" in epoch:
            values[number := len(values) + 1] = epoch["valid"][model.whole_config.validation.metric]
            state = "pruned" if max(values.values()) < bars.get(number, 0) else state
        state = "late" if time.monotonic() > began + seconds else state
        return state != "complete"

    level = (logger := logging.getLogger("kgdist.training")).level  # the search tells of each trial in one line
    logger.setLevel(logging.WARNING)
    try:
        with scratch_folder() as out:
            run_training(model, Dataset(data), out, ProcessGroup(), watch)
    except Diverged:
        state = "fail"
    finally:
        logger.setLevel(level)
    return Outcome(state, values, time.monotonic() - began)
