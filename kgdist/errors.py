"""The exceptions that kgdist raises on purpose."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

MOST_CHOICES = 60


class KgdistError(Exception):
    """A mistake or a fault that its message explains in full."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class Fault(KgdistError):
    """A process or a connection failed, and another attempt may succeed."""


class Damaged(KgdistError):
    """A stored file is not what was written."""


def without_secrets(text: str) -> str:
    """Hide the passwords and queries of URLs, where tokens and signatures are."""
    text = re.sub(r"(://[^/\s:@]*:)[^/\s]*@", r"\1***@", text)
    return re.sub(r"(://[^\s?]*\?)[^\s=]+=\S*[^\s.,:;'\"]", r"\1***", text)


def unknown(kind: str, name: str, choices: Iterable[str]) -> KgdistError:
    """The error for a name that is not one of `choices`."""
    choices = list(choices)
    close = get_close_matches(name, choices, n=1, cutoff=0.8)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(choices[:MOST_CHOICES]) + ", and more" * (len(choices) > MOST_CHOICES)
    return KgdistError(f"Unknown {kind} {name!r}.{hint} The choices are: {listed}.")


def occupied(folder: object) -> KgdistError:
    return KgdistError(f"{folder} holds other files. Give --out a new or empty folder.")


def require_positive(**options: int | None) -> None:
    for name, value in options.items():
        if value is not None and value < 1:
            raise KgdistError(f"--{name} must be at least 1, and is {value}.")
