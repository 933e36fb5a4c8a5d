"""Reads settings from YAML: a file, or the values of `--set`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import yaml

from kgdist.config import Settings, flatten
from kgdist.errors import KgdistError
from kgdist.storage import Location, masked, reading, resolve

# Settings have two levels. These limits leave room for that, and none for text that would take for ever to load.
DEEPEST, MOST_ALIASES = 8, 20


def read_settings(location: Location) -> Settings:
    """The settings in a YAML file, by dotted key."""
    fs, path = resolve(location)
    with reading(location):
        settings = _parse(fs.cat_file(path), origin := masked(location)) or {}
    if not isinstance(settings, Mapping):
        raise KgdistError(f"{origin} must hold `key: value` lines.")
    for key, count in Counter(key for key, _ in flatten(settings)).items():
        if count > 1:
            raise KgdistError(f"{origin} gives {key} twice.")
    return dict(flatten(settings))


def parse_assignments(assignments: list[str]) -> Settings:
    """The settings in KEY=VALUE arguments, whose values are YAML."""
    settings: Settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise KgdistError(f"--set takes KEY=VALUE, and got {masked(assignment)!r}.")
        settings.update(flatten({key.strip(): _parse(value, f"The value of {key}")}))
    return settings


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        depth = aliases = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > DEEPEST or aliases > MOST_ALIASES:
                raise ValueError(f"it has over {DEEPEST} levels or over {MOST_ALIASES} aliases")
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:  # its own text would quote the line, which may hold a secret
        place = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise KgdistError(f"{origin} is not valid YAML: {place}{error.problem}.") from None
    except Exception as error:  # a date such as 2027-13-45, or a tag, raises whatever Python's own parser does
        raise KgdistError(f"{origin} is not valid YAML: {' '.join(str(error).split())[:200]}.") from None
