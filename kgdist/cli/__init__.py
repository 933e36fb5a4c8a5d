"""The command line: it parses arguments, calls the Python API and prints."""

import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from typer import Typer

from kgdist.cli import inference, training
from kgdist.errors import Fault, KgdistError
from kgdist.logs import log_to_console

GRACE_SECONDS = 20
MISTAKE_FILE = "KGDIST_MISTAKE_FILE"  # a variable that `launch/torchrun.sh` sets for its workers

app = Typer(
    help="Train knowledge-graph embeddings on one machine or many. Every path may be an fsspec URL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(training.app)
app.add_typer(inference.app)


def _leave(number: int, _: object) -> None:
    """Clean up, but do not wait long for storage that may be out of reach."""
    signal.signal(number, signal.SIG_IGN)  # a second one would cut into the cleaning up
    deadline = threading.Timer(GRACE_SECONDS, os._exit, [128 + number])
    deadline.daemon = True
    deadline.start()
    sys.exit(128 + number)


def _fail(error: KgdistError) -> None:
    """torchrun restarts workers that fail. After a mistake they leave a file and succeed, and our launcher fails."""
    if isinstance(error, Fault) or MISTAKE_FILE not in os.environ:
        sys.exit(f"Error: {error}")
    with suppress(FileExistsError):
        Path(os.environ[MISTAKE_FILE]).touch(exist_ok=False)
        print(f"Error: {error}", file=sys.stderr)


def main() -> None:
    """Run the command in `sys.argv`."""
    if MISTAKE_FILE in os.environ and Path(os.environ[MISTAKE_FILE]).exists():
        return
    signal.signal(signal.SIGTERM, _leave)
    try:
        with log_to_console(always=True):
            app(prog_name="kgdist")
    except KgdistError as error:
        _fail(error)
    except MemoryError as error:
        sys.exit(f"Error: Out of memory. {error}")
    finally:
        if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:  # DuckDB reports any signal as Ctrl-C
            sys.exit(128 + signal.SIGTERM)
