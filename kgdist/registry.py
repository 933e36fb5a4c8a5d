"""Finds the models, losses and optimisers, so that adding one takes only its own file."""

import inspect
import pkgutil
from importlib import import_module


def discover[T](package: str, base: type[T]) -> dict[str, type[T]]:
    """The concrete subclasses of `base` that the modules of a package define, by their `name`."""
    found = {}
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        for _, kind in inspect.getmembers(import_module(module.name), inspect.isclass):
            if issubclass(kind, base) and kind.__module__ == module.name and not inspect.isabstract(kind):
                found[kind.name] = kind  # type: ignore[attr-defined]
    return found
