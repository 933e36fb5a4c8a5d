"""Logs how training goes: a line for each epoch, and the state of a progress bar."""

import logging
import time
from datetime import timedelta

from kgdist.runs.history import TITLES, Epoch

BAR_SECONDS = 0.1  # between updates

logger = logging.getLogger(__name__)


class Progress:
    """One worker's view of the whole job. Only the leader's is `visible`."""

    def __init__(self, visible: bool) -> None:
        self._visible, self._title = visible, ""
        self._total, self._done, self._shown_at = 0, 0.0, 0.0
        self._first: tuple[float, float] | None = None  # (time, done) once compilation is over

    def expect(self, queries: int) -> None:
        """Say how many queries the job has yet to train."""
        self._total = queries

    def say(self, message: str) -> None:
        """Log one line."""
        if self._visible:
            logger.info(message)

    def begin(self, stage: str, epoch: int, epochs: int) -> None:
        """An epoch starts."""
        self._title = f"{stage} epoch {epoch}/{epochs}"
        self._show_bar()

    def advance(self, queries: float) -> None:
        """The workers have trained that many more queries."""
        self._done += queries
        self._first = self._first or (time.monotonic(), self._done)
        self._show_bar()

    def end(self, epoch: Epoch) -> None:
        """An epoch has ended, with this line of metrics."""
        valid = epoch.get("valid", {})
        quality = (f"valid {title} {valid[key]:.4f}" for key, title in TITLES.items() if key in valid)
        self.say("  ".join(filter(None, [self._title, f"loss {epoch['loss']:.4f}", self._pace(), *quality])))

    def _show_bar(self) -> None:
        if self._visible and time.monotonic() > self._shown_at + BAR_SECONDS:
            bar = {"description": self._title, "completed": self._done, "total": self._total, "pace": self._pace()}
            logger.debug("%s: %d of %d queries", self._title, self._done, self._total, extra={"bar": bar})
            self._shown_at = time.monotonic()

    def _pace(self) -> str:
        if self._first is None or self._done == self._first[1]:
            return ""
        rate = (self._done - self._first[1]) / (time.monotonic() - self._first[0])
        left = timedelta(seconds=round(max(0, self._total - self._done) / rate))
        return f"{rate / 1000:,.0f}k queries/s  {left} left"
