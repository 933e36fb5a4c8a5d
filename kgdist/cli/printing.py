"""Results as text."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from kgdist.errors import printable
from kgdist.logs import is_first_rank

_FINDINGS = {
    "repeats": "repeated",
    "also_in_train": "also in train",
    "also_in_valid": "also in valid",
    "with_unseen_entity": "with an entity that train lacks",
    "with_unseen_relation": "with a relation that train lacks",
    "false_rows": "more marked false, kept for classification",
}
_SHOWN = 10
_ENDS = ("head", "tail")
_QUALITY = {"mrr": "MRR", "accuracy": "accuracy"}
_METRICS = {"mrr": "MRR", "hits_at_1": "Hits@1", "hits_at_3": "Hits@3", "hits_at_10": "Hits@10"}


def show(result: Any, as_json: bool, lines: Callable[[Any], Iterator[str]]) -> None:
    """Print a command's result, as JSON or as the `lines` made of it."""
    if is_first_rank():
        text = "\n".join("\t".join(map(printable, line.split("\t"))) for line in ([] if as_json else lines(result)))
        print(json.dumps(result) if as_json else text)


def import_lines(summary: dict[str, Any]) -> Iterator[str]:
    """The counts and findings of `import`."""
    yield from _read_lines(summary["read"])
    yield f"{summary['entities']:,} entities in {summary['partitions']} partitions, {summary['relations']:,} relations"
    for split, count in summary["triples"].items():
        names = _FINDINGS | ({"repeats": "repeats dropped"} if split == "train" else {})
        notes = [f"{found:,} {names[key]}" for key, found in summary["findings"][split].items() if found]
        yield f"{split}: {count:,} triples" + (f" ({'; '.join(notes)})" if notes else "")
    yield from _skipped_lines(summary)
    if summary["types"]:
        yield f"{len(summary['types']):,} entity types; {summary['untyped_entities']:,} entities have none."
    for kind in ("entities", "relations"):
        if count := summary[f"unseen_{kind}"]:
            yield f"{count:,} {kind} are not in train, so nothing can be learned about them."


def _read_lines(read: dict[str, Any]) -> Iterator[str]:
    for source in read["sources"]:
        roles = ", ".join(f"{role} from column {plain(column)}" for role, column in source["columns"].items())
        yield f"Read {source['parts']:,} part{'s' * (source['parts'] > 1)} of {source['format']}: {roles}."
    yield from (f"  {triple_text({role: label[:80] for role, label in triple.items()})}" for triple in read["examples"])
    for kind, found in read.get("lookalikes", {}).items():
        if found["count"]:
            pairs = "; ".join(f"{a[:80]!r} and {b[:80]!r}" for a, b in found["examples"])
            yield f"{found['count']:,} groups of {kind} look alike, and stay apart: {pairs}"


def _skipped_lines(summary: dict[str, Any]) -> Iterator[str]:
    return (f"{count:,} {kind} were skipped." for kind, count in summary["skipped"].items() if count)


def split_lines(result: dict[str, Any]) -> Iterator[str]:
    """The sizes and leaks of `split`."""
    yield from _read_lines(result["read"])
    yield f"{result['out']}: " + ", ".join(f"{count:,} {split}" for split, count in result["triples"].items())
    yield from _skipped_lines(result)
    yield f"{result['repeats_dropped']:,} repeated rows were dropped, so no triple is in two splits."
    for split, leaks in result["leakage"].items():
        yield f"{split}: {leaks['inverse']:,} leak by an inverse relation, and {leaks['repeat']:,} by a repeated one."
    for twin in result["twins"][:_SHOWN]:
        verb = "reversed" if twin["kind"] == "inverse" else "repeated"
        yield f"  {twin['share']:4.0%} of {plain(twin['relation'])} is {verb} in {plain(twin['twin'])}"
    if len(result["twins"]) > _SHOWN:
        yield f"  --json lists all {len(result['twins']):,} such pairs of relations."


def plan_lines(plan: dict[str, Any]) -> Iterator[str]:
    """The estimates of `plan`."""

    def parts(sizes: dict[str, float]) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {size:,.0f}" for name, size in sizes.items())

    yield ", ".join(f"{key}={value}" for key, value in plan["settings"].items())
    waiting = f" The others wait on the {plan['waiting_on']}." if plan["waiting_on"] else ""
    held = f"training {plan['resident_partitions']} of {plan['partitions']} partitions at a time"
    each = "receiving only the entities that it trains" if plan["moves"] == "rows" else held
    yield f"{plan['workers']} worker(s), each {each}, in {plan['rounds']} round(s) an epoch.{waiting}"
    share = f"{plan['worker_memory_mb']:,.0f} MB of {plan['worker_limit_mb']:,.0f}"
    yield f"Each worker: {share} ({parts(plan['worker_memory_parts_mb'])})"
    if plan["device_memory_mb"]:
        yield f"Each GPU: {plan['device_memory_mb']:,.0f} MB ({parts(plan['device_memory_parts_mb'])})"
    if plan["ray_memory_mb"]:
        yield f"Ray, beside worker 0: {plan['ray_memory_mb']:,.0f} MB"
    yield f"Disk, MB: {parts(plan['disk_mb'])}"
    yield f"Traffic in an epoch, MB: {parts(plan['traffic_per_epoch_mb'])}"
    yield (
        "An epoch's estimated time, at {rate:,.0f} queries/s a worker, {workers_per_host} worker(s) a host "
        "and {network_gbit:g} Gbit/s between hosts:"
    ).format(**plan["assumed"])
    yield from (f"  {count:>3} worker(s) {seconds:10,.2f} s" for count, seconds in plan["epoch_seconds"].items())


def add_lines(result: dict[str, Any]) -> Iterator[str]:
    """What `add` has added."""
    yield (
        f"{result['run']} has {result['new_entities']:,} new entities and {result['new_relations']:,} new relations, "
        f"from {result['triples']:,} triples."
    )
    if count := result["without_old_neighbours"]:
        yield f"{count:,} of them share no triple with an old entity, so their vectors say little."


def export_lines(result: dict[str, Any]) -> Iterator[str]:
    """What `export` wrote, and the formula."""
    yield f"{result['out']} has {result['entities']:,} entities and {result['relations']:,} relations."
    yield result["formula"].splitlines()[0]


def report_lines(result: dict[str, Any]) -> Iterator[str]:
    """Where the report is."""
    yield f"Wrote {result['out']}."


def train_lines(result: dict[str, Any]) -> Iterator[str]:
    """Which epoch the run keeps."""
    best = result["best"]
    valid = best.get("valid", {})
    quality = "".join(f", with valid {title} {valid[key]:.4f}" for key, title in _QUALITY.items() if key in valid)
    yield f"{result['run']} keeps epoch {best['epoch']} of {best['stage']}{quality}."


def tune_lines(result: dict[str, Any]) -> Iterator[str]:
    """The best trial beside the first, and its settings."""
    trials, best = result["trials"], result["best"]
    yield f"Best of {len(trials)} trials: {best['value']:.4f} on valid. The defaults: {trials[0]['value'] or 0:.4f}."
    yield from (f"  {key}: {plain(str(value))}" for key, value in best["settings"].items())
    yield f"Its run is {result['run']}."


def evaluate_lines(result: dict[str, Any], by: str | None) -> Iterator[str]:
    """The table of ranking metrics, with rows for each part of the breakdown `by`."""
    yield (
        f"{result['stage']}, epoch {result['epoch']}: {result['triples']:,} {result['split']} triples "
        f"({result['with_unseen_entity']:,} with an entity unseen in training, "
        f"{result['with_unseen_relation']:,} with such a relation, {result['trained_on']:,} trained on), "
        f"{result['candidates']:,} entities"
    )
    yield f"Protocol: {result['protocol']}."
    kinds = {"filtered": "filtered", "without_paths": "filtered, without paths", "raw": "raw"}
    rows = [
        (title, result[kind], result["baseline"] if kind != "raw" else None)
        for kind, title in kinds.items()
        if kind in result
    ]
    for name, part in result[f"by_{by}"].items() if by else ():
        if by == "side":
            parts = {f"{name}s": part}
        elif by == "degree":
            parts = {f"answers of degree {name} ({part['questions']:,})": part}
        else:
            parts = {f"{plain(name)} ({part['triples']:,}) {side}s": part[side] for side in _ENDS}
        rows += [(f"{title}, filtered", own["filtered"], own["baseline"]) for title, own in parts.items()]
    yield from _metric_lines(rows)


def _metric_lines(rows: list[tuple[str, Any, Any]]) -> Iterator[str]:
    yield "".join(f"{title:>9}" for title in _METRICS.values()) + f"{'mean rank':>12}{'baseline MRR':>14}"
    for title, metrics, baseline in rows:
        figures = "".join(f"{metrics[key]:9.4f}" for key in _METRICS) + f"{metrics['mean_rank']:12,.1f}"
        yield figures + (f"{baseline['mrr']:14.4f}" if baseline else " " * 14) + f"  {title}"


def compare_lines(runs: list[dict[str, Any]]) -> Iterator[str]:
    """Each run's filtered metrics, and then the settings that differ."""
    yield f"Filtered, on {runs[0]['split']}:"
    titles = (f"{run['run']}{' with paths' * run['has_paths']}, {run['seconds']:,.0f} s of training" for run in runs)
    yield from _metric_lines(
        [(title, run["filtered"], run["baseline"]) for title, run in zip(titles, runs, strict=True)]
    )
    for key in runs[0]["settings"]:
        yield f"{key}: " + " | ".join(plain(str(run["settings"][key])) for run in runs)


def path_lines(result: dict[str, Any]) -> Iterator[str]:
    """Each relation's most confident paths from a head to its tails."""
    for relation, rules in result["best"].items():
        yield from [plain(relation)] * bool(rules)
        for rule in rules:
            steps = (f"{plain(step['relation'])}{' backwards' * step['backwards']}" for step in rule["path"])
            yield f"  {rule['confidence']:4.0%}  {', then '.join(steps)}"
    yield f"{result['run']} now has {result['rules']:,} rules, weighed on {result['fitted_on']:,} valid triples."


def classify_lines(result: dict[str, Any]) -> Iterator[str]:
    """The accuracy, in all and by relation."""
    made = result["made_negatives"]["test"]
    origin = f", {made:,} of them made false ones" if made else ""
    yield f"Accuracy {result['accuracy']:.4f} on {result['triples']:,} test triples{origin}."
    for name, part in result["by_relation"].items():
        yield f"{part['accuracy']:9.4f}  {plain(name)} ({part['triples']:,})"


def component_lines(relations: list[dict[str, Any]]) -> Iterator[str]:
    """Each relation, and under it its components with their examples."""
    for relation in relations:
        yield plain(relation["relation"])
        for component in relation["components"]:
            pairs = (
                " -> ".join(plain(pair.get(f"{end}_name", pair[end])) for end in _ENDS)
                for pair in component["examples"]
            )
            yield f"  {component['weight']:4.0%} {component['size']:>8,} triples  {'; '.join(pairs)}"


def extract_lines(result: dict[str, Any]) -> Iterator[str]:
    """The counts of `extract`, and its best facts."""
    yield f"{result['pairs']:,} pairs gave {result['facts']:,} new facts, ranked in {result['out']}/facts.csv."
    if "pairs_in_graph" in result:
        yield (
            f"The graph model knows both entities of {result['pairs_in_graph']:,} pairs. "
            f"It was trained on {result['pairs_trained_on']:,} of them, which the curves leave out."
        )
    for name, area in result["average_precision"].items():
        yield f"Average precision, {name}: {area:.4f}"
    for fact in result["best"]:
        yield f"{fact['score']:9.3f}  " + "  ".join(plain(fact[part]) for part in ("head", "relation", "tail"))


def triple_text(row: dict[str, Any]) -> str:
    """Separated by tabs, with ? for what is asked."""
    return "\t".join(plain(row[part] or "?") for part in ("head", "relation", "tail"))


def plain(label: str) -> str:
    """Control characters in a label must not reach the terminal."""
    return label if label.isprintable() else repr(label)
