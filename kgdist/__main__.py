"""`python -m kgdist`."""

from kgdist.cli import main

main()
