"""The sparse features of a mention: its words, by where they stand towards the two entities."""

import re
from itertools import pairwise

from kgdist.extraction.mentions import Mention

HEAD, TAIL = "<head>", "<tail>"  # no word looks like these
WINDOW = 3
LONGEST_BETWEEN = 12  # words further than half of this from both entities count only as words of the sentence


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+|[^\w\s]", text.casefold())


def _mark(words: list[str], name: list[str], marker: str) -> list[str]:
    marked, index = [], 0
    while index < len(words):
        is_name = bool(name) and words[index : index + len(name)] == name
        marked.append(marker if is_name else words[index])
        index += len(name) if is_name else 1
    return marked


def features(mention: Mention) -> list[str]:
    """The distinct features of a mention, as strings."""
    words = _words(mention.sentence)
    names = {HEAD: _words(mention.head_name or mention.head), TAIL: _words(mention.tail_name or mention.tail)}
    for marker in sorted(names, key=lambda marker: -len(names[marker])):  # one name may hold the other
        words = _mark(words, names[marker], marker)
    found = [f"word {word}" for word in words] + [f"{marker} {word}" for marker in names for word in names[marker]]
    spans = [(i, j) for (i, a), (j, b) in pairwise((i, w) for i, w in enumerate(words) if w in names) if a != b]
    if spans:
        first, last = min(spans, key=lambda span: span[1] - span[0])
        between, order = words[first + 1 : last], words[first]
        if len(between) > LONGEST_BETWEEN:
            between = between[: LONGEST_BETWEEN // 2] + between[-LONGEST_BETWEEN // 2 :]
        found += [f"first {order}", f"phrase {order} {' '.join(between)}"]
        found += [f"between {order} {word}" for word in between]
        found += [f"pair {a} {b}" for a, b in pairwise([words[first], *between, words[last]])]
        for place in (first, last):
            found += [f"before {words[place]} {word}" for word in words[max(0, place - WINDOW) : place]]
            found += [f"after {words[place]} {word}" for word in words[place + 1 : place + 1 + WINDOW]]
    return sorted(set(found))
