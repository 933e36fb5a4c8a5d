"""Finds the checkpoint to resume from."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from kgdist.distributed.team import Team
from kgdist.errors import Damaged, KgdistError
from kgdist.runs.checkpoint import Checkpoint
from kgdist.runs.run import Run

READERS = 4


def last_whole_checkpoint(run: Run, team: Team, say: Callable[[str], None]) -> Checkpoint | None:
    """The latest whose files all match their checksums. Later ones are dropped. All workers call this together."""
    candidates, problems = team.lead(run.survey)
    whole = None
    for candidate in candidates:
        if not (damage := team.decide(_damage(candidate, team), max)):
            whole = candidate
            break
        problems.append(damage)
    if problems and whole is None:
        raise KgdistError(f"{problems[0]} No other checkpoint is whole. Restore it, or give --out a new folder.")
    for problem in problems:
        say(f"{problem} Going on from the checkpoint before it.")
    team.lead(lambda: run.rewind(whole))
    return whole


def _damage(checkpoint: Checkpoint, team: Team) -> str:
    """What is wrong with this worker's share of the files, if anything."""

    def check(name: str) -> str:
        try:
            checkpoint.read(name)
        except Damaged as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(READERS) as pool:
        return max(pool.map(check, list(checkpoint.checksums)[team.rank :: team.size]), default="")
