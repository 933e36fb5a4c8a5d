"""Finds the checkpoint to resume from, or to read."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import tenacity

from kgdist.distributed.process_group import ProcessGroup, raise_first_cause
from kgdist.errors import Damaged, KgdistError
from kgdist.runs.checkpoint import RELATIONS, Checkpoint, Pruned, entity_file
from kgdist.runs.run import Run

READERS = 4
ATTEMPTS = 20


def open_result(run: Run, world: ProcessGroup, any_stage: bool = False) -> Checkpoint:
    """The run's chosen checkpoint. All workers call this together.

    A job that is training the run may prune it at any moment, so each worker then reads a copy of its own files.
    """
    own = [RELATIONS, *map(entity_file, range(world.rank, run.partitions.count, world.size))]

    def attempt() -> Checkpoint:
        chosen, may_go = world.run_on_leader(lambda: (run.chosen(any_stage), run.is_being_trained()))
        failure = None
        try:
            if may_go:
                chosen.keep_copy(own)
        except Pruned as error:
            failure = error
        world.reduce_on_leader(failure, raise_first_cause)
        return chosen

    retry = tenacity.retry_if_exception_type(Pruned)
    return tenacity.Retrying(retry=retry, stop=tenacity.stop_after_attempt(ATTEMPTS), reraise=True)(attempt)


def last_whole_checkpoint(run: Run, world: ProcessGroup, say: Callable[[str], None]) -> Checkpoint | None:
    """The latest whose files all match their checksums. Later ones are dropped. All workers call this together."""
    candidates, problems = world.run_on_leader(run.survey)
    whole = None
    for candidate in candidates:
        if not (damage := world.reduce_on_leader(_damage(candidate, world), max)):
            whole = candidate
            break
        problems.append(damage)
    if problems and whole is None:
        raise KgdistError(f"{problems[0]} No other checkpoint is whole. Restore it, or give --out a new folder.")
    for problem in problems:
        say(f"{problem} Going on from the checkpoint before it.")
    world.run_on_leader(lambda: run.rewind(whole))
    return whole


def _damage(checkpoint: Checkpoint, world: ProcessGroup) -> str:
    """What is wrong with this worker's share of the files, if anything."""

    def check(name: str) -> str:
        try:
            checkpoint.read(name)
        except Damaged as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(READERS) as pool:
        return max(pool.map(check, list(checkpoint.checksums)[world.rank :: world.size]), default="")
