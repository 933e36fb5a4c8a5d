"""The command line: it parses arguments, calls the Python API and prints."""

import os
import signal
import sys
import threading

from typer import Typer

from kgdist.cli import making, using
from kgdist.errors import KgdistError

GRACE_SECONDS = 20

app = Typer(
    help="Train knowledge-graph embeddings on one machine or many. Every path may be an fsspec URL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(making.app)
app.add_typer(using.app)


def _leave(number: int, _: object) -> None:
    """Clean up, but do not wait long for storage that may be out of reach."""
    deadline = threading.Timer(GRACE_SECONDS, os._exit, [128 + number])
    deadline.daemon = True
    deadline.start()
    sys.exit(128 + number)


def main() -> None:
    signal.signal(signal.SIGTERM, _leave)
    try:
        app(prog_name="kgdist")
    except KgdistError as error:
        sys.exit(f"Error: {error}")
    except MemoryError as error:
        sys.exit(f"Error: Out of memory. {error}")
