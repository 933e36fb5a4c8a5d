"""The command line: it parses arguments, calls the Python API and prints."""

import signal
import sys

from kgdist.cli.commands import app
from kgdist.errors import KgdistError


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    try:
        app(prog_name="kgdist")
    except KgdistError as error:
        sys.exit(f"Error: {error}")
    except MemoryError as error:
        sys.exit(f"Error: Out of memory. {error}")
