"""The exceptions that kgdist raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_CHOICES = 60
LONGEST_CHOICE = 200


class KgdistError(Exception):
    """A mistake or a fault that its message explains in full."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Fault(KgdistError):
    """A process or a connection failed, and another attempt may succeed."""


class Damaged(KgdistError):
    """A stored file is not what was written."""


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a label cannot steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def require_text(what: str, value: str) -> str:
    """Refuse a command-line argument that held bytes which are not UTF-8."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise KgdistError(f"{what} is not UTF-8 text: {value[:200]!r}.") from None
    return value


def unknown(kind: str, name: str, choices: Iterable[str]) -> KgdistError:
    """The error for a name that is not one of `choices`."""
    choices = list(choices)
    close = get_close_matches(name, choices, n=1, cutoff=0.8)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(choice[:LONGEST_CHOICE] for choice in choices[:MOST_CHOICES]) + ", and more" * (
        len(choices) > MOST_CHOICES
    )
    return KgdistError(f"Unknown {kind} {name!r}.{hint} The choices are: {listed}.")


def require_positive(**options: int | None) -> None:
    """Refuse an option that is given and is below 1."""
    for name, value in options.items():
        if value is not None and value < 1:
            raise KgdistError(f"--{name} must be at least 1, and is {value}.")
