"""Answers and their evidence, for the terminal."""

from collections.abc import Iterator
from typing import Any

from kgdist.cli.printing import plain, triple_text


def answer_lines(answers: list[dict[str, Any]]) -> Iterator[str]:
    """Each answer's score, label, name if any has one, and probability, separated by tabs."""
    order = ("head", "relation", "tail", "head_name", "tail_name") if answers and "tail" in answers[0] else ()
    keys = [key for key in order or ("entity", "relation", "name") if any(key in answer for answer in answers)]
    for answer in answers:
        chance = [] if answer.get("probability") is None else [_chance(answer)]
        yield "\t".join([f"{answer['score']:.4f}", *(plain(answer.get(key, "")) for key in keys), *chance])


def query_lines(queries: list[dict[str, Any]]) -> Iterator[str]:
    """The same for many queries, each line between its query and its rank."""
    for query in queries:
        yield from [f"{triple_text(query)}\t{query.get('error')}"] * ("error" in query)
        yield from (
            f"{triple_text(query)}\t{line}\t{rank}" for rank, line in enumerate(answer_lines(query["answers"]), 1)
        )


def score_lines(triples: list[dict[str, Any]]) -> Iterator[str]:
    """Each triple with its score."""
    return (f"{triple_text(triple)}\t{triple['score']:.4f}" for triple in triples)


def explanation_lines(result: dict[str, Any]) -> Iterator[str]:
    """By name."""

    def fact(triple: list[str]) -> str:
        head, tail = (plain(result["names"].get(label, label)) for label in triple[::2])
        return f"{head} -{plain(triple[1])}-> {tail}"

    chance = (
        "" if result["probability"] is None else ", known" if result["known"] else f", probability {_chance(result)}"
    )
    yield f"{fact(result['triple'])}: score {result['score']:.4f}{chance}"
    yield "Paths in train, with how often each is right:" if result["paths"] else "No path in train supports it."
    yield from (f"  {path['weight']:6.1%}  {'; '.join(map(fact, path['triples']))}" for path in result["paths"])
    yield from ["Similar facts, with the cosine of the entities that differ:"] * bool(result["similar"])
    yield from (f"  {own['similarity']:6.2f}  {fact(own['triple'])}" for own in result["similar"])
    if component := result["component"]:
        yield f"Its component, of {component['of']}, has {component['weight']:.0%} of the relation, such as:"
        for pair in component["examples"]:
            yield "  " + " -> ".join(plain(pair.get(f"{end}_name", pair[end])) for end in ("head", "tail"))


def _chance(answer: dict[str, Any]) -> str:
    return "known" if answer.get("known") else f"{answer['probability']:.1%}"
