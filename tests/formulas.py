"""Each model's score for one triple, written straight from its paper, and ranking by brute force."""

import json
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq

DISTANCES = {"l1": lambda x: np.abs(x).sum(), "l2": np.linalg.norm, "squared_l2": lambda x: (x**2).sum()}


def as_complex(x):
    return x[: len(x) // 2] + 1j * x[len(x) // 2 :]


def transg(h, r, t, norm, config):
    learned = config.variances == "learned"
    variance = h.variance + t.variance if learned else 1
    normaliser = variance ** (config.dim / 2 if config.distance == "squared_l2" else config.dim)
    heads = [(1 + v[config.dim :]) * h.vector + v[: config.dim] if config.scales else h.vector + v for v in r.vector]
    terms = (pi * np.exp(-norm(head - t.vector) / variance) for pi, head in zip(r.weight, heads, strict=True))
    return np.log(sum(terms) / normaliser)


def ctransr(h, r, t, norm, config):
    c = min(np.flatnonzero(r.weight), key=lambda c: np.linalg.norm(t.anchor - h.anchor - r.centre[c]))
    return (
        -norm(h.vector @ r.matrix + r.vector[c] - t.vector @ r.matrix)
        - config.alpha * ((r.vector[c] - r.vector[0]) ** 2).sum()
    )


def transh(h, r, t, norm, config):
    plane = np.eye(config.dim) - np.outer(r.normal, r.normal)
    return -norm(plane @ h.vector + r.vector[0] - plane @ t.vector)


def kg2e(h, r, t, norm, config):
    gap, s_e, s_r = h.vector - t.vector - r.vector[0], np.diag(h.variance + t.variance), np.diag(r.variance)
    inverse, det = np.linalg.inv, np.linalg.det
    if config.similarity == "likelihood":
        return -(gap @ inverse(s_e + s_r) @ gap + np.log(det(s_e + s_r))) / 2
    return -(np.trace(inverse(s_r) @ s_e) + gap @ inverse(s_r) @ gap - np.log(det(s_e) / det(s_r)) - config.dim) / 2


def sme(join):
    return lambda h, r, t, *_: (
        (join(h.vector @ r.m1, r.vector[0] @ r.m2) + r.b1) @ (join(t.vector @ r.m3, r.vector[0] @ r.m4) + r.b2)
    )


def ntn(h, r, t, *_):
    bilinear = np.array([h.vector @ r.tensor[:, unit] @ t.vector for unit in range(len(r.output))])
    return r.output @ np.tanh(bilinear + h.vector @ r.head_matrix + t.vector @ r.tail_matrix + r.bias)


FORMULAS = {
    "transe": lambda h, r, t, norm, _: -norm(h.vector + r.vector[0] - t.vector),
    "transr": lambda h, r, t, norm, _: -norm(h.vector @ r.matrix + r.vector[0] - t.vector @ r.matrix),
    "ptranse": lambda h, r, t, norm, _: -norm(h.vector + r.vector[0] - t.vector),
    "transm": lambda h, r, t, norm, _: -r.scale * norm(h.vector + r.vector[0] - t.vector),
    "transg": transg,
    "ctransr": ctransr,
    "transh": transh,
    "rotate": lambda h, r, t, *_: -np.abs(as_complex(h.vector) * np.exp(1j * r.phase) - as_complex(t.vector)).sum(),
    "distmult": lambda h, r, t, *_: (h.vector * r.vector[0] * t.vector).sum(),
    "complex": lambda h, r, t, *_: (
        (as_complex(h.vector) * as_complex(r.vector[0]) * as_complex(t.vector).conj()).sum().real
    ),
    "rescal": lambda h, r, t, *_: h.vector @ r.matrix @ t.vector,
    "lfm": lambda h, r, t, *_: h.vector @ r.matrix @ t.vector,
    "um": lambda h, r, t, norm, _: -norm(h.vector - t.vector),
    "se": lambda h, r, t, norm, _: -norm(h.vector @ r.head_matrix - t.vector @ r.tail_matrix),
    "sme": sme(np.add),
    "sme-bilinear": sme(np.multiply),
    "slm": lambda h, r, t, *_: r.output @ np.tanh(h.vector @ r.head_matrix + t.vector @ r.tail_matrix),
    "ntn": ntn,
    "kg2e": kg2e,
}


def scorer(config, entities, relations):
    """A function of three ids, for a `ModelConfig` and its tables."""

    def rows(tables, count):
        arrays = {name: np.asarray(table, dtype=np.float64) for name, table in tables.items()}
        return [
            SimpleNamespace(
                **{name.removeprefix("shared_"): a[0 if "shared_" in name else i] for name, a in arrays.items()}
            )
            for i in range(count)
        ]

    e, r = rows(entities, len(entities["vector"])), rows(relations, len(relations["weight"]))
    return lambda h, relation, t: FORMULAS[config.name](e[h], r[relation], e[t], DISTANCES[config.distance], config)


def exported_scorers(folder):
    """From an export alone: the functions of three labels by which tails and heads are ranked."""
    config = SimpleNamespace(**json.loads((folder / "model.json").read_text())["settings"])

    def rows(name, prefix=""):
        found = {}
        for row in pq.read_table(folder / f"{name}.parquet").to_pylist():
            own = {key.removeprefix("shared_"): np.array(row.get(prefix + key, value)) for key, value in row.items()}
            found[row["label"]] = SimpleNamespace(**own | {"vector": own.get("components", own["vector"])})
        return found

    entities, forward, backward = rows("entities"), rows("relations"), rows("relations", "reciprocal_")

    def score(h, relation, t):
        return FORMULAS[config.name](entities[h], relation, entities[t], DISTANCES[config.distance], config)

    return (
        lambda h, r, t: score(h, forward[r], t),
        lambda h, r, t: score(t, backward[r], h) if config.reciprocal else score(h, forward[r], t),
    )


def brute_force_ranks(score, entities, triples, facts, reciprocal_offset=None):
    """Raw and filtered ranks, each [tails, heads] x triples."""

    def head_score(h, r, t):
        return score(h, r, t) if reciprocal_offset is None else score(t, r + reciprocal_offset, h)

    ranks = np.empty((2, 2, len(triples)))
    for index, (h, r, t) in enumerate(triples):
        sides = ((score, [(h, r, e) for e in range(entities)]), (head_score, [(e, r, t) for e in range(entities)]))
        for side, (function, candidates) in enumerate(sides):
            true = function(h, r, t)
            rivals = [(function(*c), c in facts) for c in candidates if c != (h, r, t)]
            for filtered in (0, 1):
                scores = [value for value, is_fact in rivals if not (filtered and is_fact)]
                ranks[filtered, side, index] = 1 + sum((s > true) + (s == true) / 2 for s in scores)
    return ranks
