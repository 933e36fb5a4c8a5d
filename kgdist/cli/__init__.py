"""The command line: it parses arguments, calls the Python API and prints."""

import os
import signal
import sys
import threading

from kgdist.cli.commands import app
from kgdist.errors import KgdistError

GRACE_SECONDS = 20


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
