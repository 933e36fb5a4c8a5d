"""Each model's score for one triple, written straight from its paper, and ranking by brute force."""

import numpy as np

DISTANCES = {"l1": lambda x: np.abs(x).sum(), "l2": np.linalg.norm, "squared_l2": lambda x: (x**2).sum()}


def transe(h, r, t, distance):
    return -distance(h + r["vector"][0] - t)


def transr(h, r, t, distance):
    return -distance(h @ r["matrix"] + r["vector"][0] - t @ r["matrix"])


def transg(h, r, t, distance):
    return np.log(sum(pi * np.exp(-distance(h + u - t)) for pi, u in zip(r["weight"], r["vector"], strict=True)))


def distmult(h, r, t, distance):
    return (h * r["vector"][0] * t).sum()


def complex_(h, r, t, distance):
    h, r, t = (x[: len(x) // 2] + 1j * x[len(x) // 2 :] for x in (h, r["vector"][0], t))
    return (h * r * t.conj()).sum().real


FORMULAS = {"transe": transe, "transr": transr, "transg": transg, "distmult": distmult, "complex": complex_}


def scorer(model, distance, entities, relations):
    def score(head, relation, tail):
        row = {name: np.asarray(table[relation], dtype=np.float64) for name, table in relations.items()}
        h, t = (np.asarray(entities[index], dtype=np.float64) for index in (head, tail))
        return FORMULAS[model](h, row, t, DISTANCES[distance])

    return score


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
