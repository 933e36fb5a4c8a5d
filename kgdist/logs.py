"""kgdist tells its progress and its warnings through the logger `kgdist`. This shows them if nobody else does.

A record at the level DEBUG that has the attribute `bar` says how far training has come.
"""

import logging
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kgdist.errors import printable

logger = logging.getLogger("kgdist")


def is_first_rank() -> bool:
    """Under torchrun every rank has a command's result, and one tells it."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"


@contextmanager
def log_to_console(verbose: bool = True, always: bool = False) -> Iterator[None]:
    """Write the records to stderr, unless the host program has handlers of its own. A level that it has set holds."""
    if logger.hasHandlers() and not always:
        yield
        return
    handler, level = _Console() if is_first_rank() else logging.NullHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(level or (logging.DEBUG if verbose else logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
        handler.close()


class _Console(logging.Handler):
    """A line for each message and, on a terminal, a bar below them."""

    _bar: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.DEBUG:
            print("Warning: " * (record.levelno > logging.INFO) + printable(record.getMessage()), file=sys.stderr)
        elif hasattr(record, "bar") and (self._bar or sys.stderr.isatty()):
            self._bar = self._bar or _start_bar()
            self._bar.update(self._bar.task_ids[0], **record.bar)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        super().close()


def _start_bar() -> Any:
    state = random.getstate()
    from rich import console, progress

    random.setstate(state)  # rich draws a number when it is imported
    columns = ("{task.description}", progress.BarColumn(), progress.TaskProgressColumn(), "{task.fields[pace]}")
    screen = console.Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    bar = progress.Progress(*columns, console=screen, transient=True, redirect_stdout=False)
    bar.add_task("", pace="")
    bar.start()
    return bar
