"""Results as text."""

import json
import os
from collections.abc import Callable, Iterator
from typing import Any

_FINDINGS = {
    "repeats": "repeated",
    "also_in_train": "also in train",
    "also_in_valid": "also in valid",
    "with_unseen_entity": "with an entity that train lacks",
    "false_rows": "more marked false, kept for classification",
}
_METRICS = {"mrr": "MRR", "hits_at_1": "Hits@1", "hits_at_3": "Hits@3", "hits_at_10": "Hits@10"}


def show(result: Any, as_json: bool, lines: Callable[[Any], Iterator[str]]) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
        return  # under torchrun every rank has the result
    print(json.dumps(result) if as_json else "\n".join(lines(result)))


def import_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"{summary['entities']:,} entities in {summary['partitions']} partitions, {summary['relations']:,} relations"
    for split, count in summary["triples"].items():
        names = _FINDINGS | ({"repeats": "repeats dropped"} if split == "train" else {})
        notes = [f"{found:,} {names[key]}" for key, found in summary["findings"][split].items() if found]
        yield f"{split}: {count:,} triples" + (f" ({'; '.join(notes)})" if notes else "")
    if summary["unseen_entities"]:
        yield f"{summary['unseen_entities']:,} entities are not in train, so nothing can be learned about them."


def train_lines(result: dict[str, Any]) -> Iterator[str]:
    best = result["best"]
    quality = f", with valid MRR {best['valid']['mrr']:.4f}" if "valid" in best else ""
    yield f"{result['run']} keeps epoch {best['epoch']} of {best['stage']}{quality}."


def evaluate_lines(result: dict[str, Any]) -> Iterator[str]:
    yield (
        f"{result['stage']}, epoch {result['epoch']}: {result['triples']:,} {result['split']} triples "
        f"({result['with_unseen_entity']:,} with an entity unseen in training), {result['candidates']:,} entities"
    )
    yield f"Protocol: {result['protocol']}."
    yield f"{'':8}" + "".join(f"{title:>9}" for title in _METRICS.values()) + f"{'mean rank':>12}"
    for kind in ("filtered", "raw"):
        yield (
            f"{kind:8}"
            + "".join(f"{result[kind][key]:9.4f}" for key in _METRICS)
            + f"{result[kind]['mean_rank']:12,.1f}"
        )


def component_lines(relations: list[dict[str, Any]]) -> Iterator[str]:
    for relation in relations:
        yield _plain(relation["relation"])
        for component in relation["components"]:
            pairs = (f"{_plain(pair['head'])} -> {_plain(pair['tail'])}" for pair in component["examples"])
            yield f"  {component['weight']:4.0%}  {'; '.join(pairs)}"


def _plain(label: str) -> str:
    """Control characters in a label must not reach the terminal."""
    return label if label.isprintable() else repr(label)
