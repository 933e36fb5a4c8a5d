"""The one exception that kgdist raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class KgdistError(Exception):
    """A mistake or a fault that its message explains in full."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> KgdistError:
    """The error for a name that is not one of `choices`."""
    choices = list(choices)
    close = get_close_matches(name, choices, n=1, cutoff=0.8)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return KgdistError(f"Unknown {kind} {name!r}.{hint} The choices are: {', '.join(choices)}.")


def require_positive(**options: int | None) -> None:
    for name, value in options.items():
        if value is not None and value < 1:
            raise KgdistError(f"--{name} must be at least 1, and is {value}.")
