"""The workers' part in a revision of components: each applies the rule to some of the relations, and proposes."""

import numpy as np

from kgdist.distributed.process_group import ProcessGroup
from kgdist.models.mixture.components import Rule, Sample, apply_rule
from kgdist.sharding.relation_store import Arrays, Part, Patch
from kgdist.tables import FROZEN, Schema, Tables


def revisable(schema: Schema) -> list[str]:
    """The tables that a rule may change, with their optimiser state. Matrices and the like are not among them."""
    names = (
        name for name, table in schema.declared.items() if name == "weight" or table.components or not table.trained
    )
    return [own for name in names if not schema.is_shared(name) for own in schema.with_state(name)]


def propose(
    world: ProcessGroup,
    rule: Rule,
    schema: Schema,
    tables: Tables,
    samples: list[Sample],
    sizes: np.ndarray,
    rng: np.random.Generator,
) -> Patch:
    """The rows that the rule changes, given all workers' samples. All workers call this together, and get the same.

    The relations are shared out in turn, by falling size [R], so that the workers have about equal samples.
    """
    reviser = np.argsort(-sizes, kind="stable").argsort() % world.size
    parts: list[Arrays] = [{}] * world.size
    if samples:
        whole = _join(samples)
        to = reviser[whole.relation]
        parts = [(whole.take(to == rank) if world.size > 1 else whole)._asdict() for rank in range(world.size)]
    received = [Sample(**part) for part in world.scatter_arrays(parts) if part]

    before = {name: tables[name].cpu().numpy() for name in revisable(schema)}
    after = {name: table.copy() for name, table in before.items()}
    if received:
        declared = schema.declared.items()
        inherited = [own for name, t in declared if t.components and t.trained for own in schema.with_state(name)]
        frozen = tables[FROZEN].cpu().numpy() if FROZEN in tables else np.zeros(len(sizes))
        own_rng = rng.spawn(world.size)[world.rank] if world.size > 1 else rng
        apply_rule(rule, after, _join(received), own_rng, inherited, frozen)

    own = np.flatnonzero(reviser == world.rank)
    changed: Arrays = {}
    for name, table in after.items():
        rows = own[(table[own] != before[name][own]).any(axis=tuple(range(1, table.ndim)))]
        changed |= {f"rows/{name}": rows, f"values/{name}": table[rows]}
    everyones = world.scatter_arrays([changed] * world.size)
    return {
        name: Part(*(np.concatenate([part[f"{key}/{name}"] for part in everyones]) for key in Part._fields))
        for name in after
    }


def _join(samples: list[Sample]) -> Sample:
    return samples[0] if len(samples) == 1 else Sample(*map(np.concatenate, zip(*samples, strict=True)))
