"""What a user sees of training, on stderr: a line for each epoch and, on a terminal, a bar."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from kgdist.isolation import keeping_random_state
from kgdist.runs.history import TITLES, Epoch

with keeping_random_state():  # rich draws a number when it is imported
    from rich import progress
    from rich.console import Console


@contextmanager
def show_progress(visible: bool) -> Iterator["Progress"]:
    console = Console(stderr=True, quiet=not visible, markup=False, highlight=False, soft_wrap=True)
    columns = ("{task.description}", progress.BarColumn(), progress.TaskProgressColumn(), "{task.fields[pace]}")
    disable = not (visible and console.is_terminal)
    with progress.Progress(*columns, console=console, transient=True, disable=disable, redirect_stdout=False) as bar:
        yield Progress(bar)


class Progress:
    def __init__(self, bar: progress.Progress) -> None:
        self._bar, self._total, self._done = bar, 0, 0.0
        self._task = bar.add_task("starting", total=None, pace="")
        self._first: tuple[float, float] | None = None  # (time, done) once compilation is over

    def expect(self, queries: int) -> None:
        self._total = queries
        self._bar.update(self._task, total=queries)

    def say(self, message: str) -> None:
        self._bar.console.print(message)

    def begin(self, stage: str, epoch: int, epochs: int) -> None:
        self._title = f"{stage} epoch {epoch}/{epochs}"
        self._bar.update(self._task, description=self._title)

    def advance(self, queries: float) -> None:
        self._done += queries
        self._first = self._first or (time.monotonic(), self._done)
        self._bar.update(self._task, completed=self._done, pace=self._pace())

    def end(self, epoch: Epoch) -> None:
        parts = [self._title, f"loss {epoch['loss']:.4f}", self._pace()]
        parts += [
            f"valid {title} {epoch['valid'][key]:.4f}" for key, title in TITLES.items() if key in epoch.get("valid", {})
        ]
        self.say("  ".join(filter(None, parts)))

    def _pace(self) -> str:
        if self._first is None or self._done == self._first[1]:
            return ""
        rate = (self._done - self._first[1]) / (time.monotonic() - self._first[0])
        return (
            f"{rate / 1000:,.0f}k queries/s  {timedelta(seconds=round(max(0, self._total - self._done) / rate))} left"
        )
