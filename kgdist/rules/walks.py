"""Walks along a graph's edges. At a hub they take evenly spaced edges, so that their work is bounded.

A step is a relation r, or r + relations against its direction. No path meets an entity twice, so that none of two or
three steps uses an edge between its own ends.
"""

from typing import NamedTuple

import numpy as np

from kgdist.arrays import NONE
from kgdist.kernels.cpu.jit import allocating_entry, entry, kernel

EDGES_AT_A_STEP = 200
ENDS_OF_A_PATH = 2000  # about
EDGES_IN_A_SEARCH = 60  # at each of the first two steps
COMMON_EDGE = 2000  # entities that share an edge, above which it says nothing of their likeness
SIMILAR_ENTITIES = 100
# Of a candidate: its best rule's confidence, the sum over its rules, the votes of similar entities, and the sum of
# the rules' confidences times their resources.
FEATURES = 4


class Edges(NamedTuple):
    """Entity e's edges are at starts[e]:starts[e + 1], sorted by step and target. A triple gives two."""

    starts: np.ndarray
    steps: np.ndarray
    targets: np.ndarray
    rarity: np.ndarray  # the squared idf of each edge's step and target
    norms: np.ndarray  # [entities] of their tf-idf vectors
    relations: int


@kernel
def _first_at_least(values: np.ndarray, low: int, high: int, least: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if values[middle] < least else (low, middle)
    return low


@kernel
def _span(edges: Edges, entity: int, step: int) -> tuple[int, int]:
    first = _first_at_least(edges.steps, edges.starts[entity], edges.starts[entity + 1], step)
    return first, _first_at_least(edges.steps, first, edges.starts[entity + 1], step + 1)


@kernel
def _stride(first: int, stop: int, most: int) -> int:
    """That takes at most so many of a range."""
    return max(1, (stop - first + most - 1) // most)


@kernel
def _has_edge(edges: Edges, entity: int, step: int, target: int) -> bool:
    first, stop = _span(edges, entity, step)
    place = _first_at_least(edges.targets, first, stop, target)
    return place < stop and edges.targets[place] == target


@kernel
def _reversed(edges: Edges, step: int) -> int:
    return (step + edges.relations) % (2 * edges.relations)


class Routes(NamedTuple):
    """Room for the routes that one path takes from one entity."""

    entities: np.ndarray  # [n, 3] the end, and then the first and the second entity on the way, if the path has them
    resources: np.ndarray  # [n] the chance that a random walk along the path takes the route

    @classmethod
    def allocate(cls) -> "Routes":
        """Enough for `follow`."""
        return cls(np.empty((ENDS_OF_A_PATH, 3), np.int32), np.empty(ENDS_OF_A_PATH, np.float32))


@kernel
def _note(routes: Routes, count: int, end: int, a: int, b: int, choices: int) -> int:
    routes.entities[count, 0], routes.entities[count, 1], routes.entities[count, 2] = end, a, b
    routes.resources[count] = 1 / choices
    return count + 1


@entry
def follow(edges: Edges, start: int, path: np.ndarray, routes: Routes) -> int:
    """Write the routes of the path [3] from an entity, and return their number."""
    count, (first, stop) = 0, _span(edges, start, path[0])
    share = ENDS_OF_A_PATH // max(1, min(stop - first, EDGES_AT_A_STEP))
    for i in range(first, stop, _stride(first, stop, ENDS_OF_A_PATH if path[1] == NONE else EDGES_AT_A_STEP)):
        a = edges.targets[i]
        if a == start:
            continue
        if path[1] == NONE:
            count = _note(routes, count, a, a, a, stop - first)
            continue
        low, high = _span(edges, a, path[1])
        middles = share if path[2] == NONE else max(1, min(high - low, share // 4))
        for j in range(low, high, _stride(low, high, middles)):
            b = edges.targets[j]
            if b == start or b == a:  # noqa: SIM109
                continue
            if path[2] == NONE:
                count = _note(routes, count, b, a, b, (stop - first) * (high - low))
                continue
            near, far = _span(edges, b, path[2])
            for k in range(near, far, _stride(near, far, share // middles)):
                c = edges.targets[k]
                if c != start and c != a and c != b:
                    count = _note(routes, count, c, a, b, (stop - first) * (high - low) * (far - near))
    return count


@allocating_entry
def resources_between(
    edges: Edges, starts: np.ndarray, ends: np.ndarray, paths: np.ndarray, routes: Routes
) -> np.ndarray:
    """[pairs, paths] the chance that a random walk along each path leads from each start to its end."""
    found = np.zeros((len(starts), len(paths)))
    for pair in range(len(starts)):
        for rule in range(len(paths)):
            for route in range(follow(edges, starts[pair], paths[rule], routes)):
                found[pair, rule] += routes.resources[route] * (routes.entities[route, 0] == ends[pair])
    return found


class Arrivals(NamedTuple):
    """The edges of a search's end, sorted by their targets, and the paths of each length that have reached it."""

    targets: np.ndarray
    steps: np.ndarray
    paths: np.ndarray  # [3, most, 3]
    counts: np.ndarray  # [3]


@kernel
def _arrive(edges: Edges, arrivals: Arrivals, entity: int, before: int, first: int, second: int) -> None:
    """Note the paths whose last step leaves an entity, with that many steps `before` it."""
    targets, steps, paths, counts = arrivals
    place = _first_at_least(targets, 0, len(targets), entity)
    while place < len(targets) and targets[place] == entity and counts[before] < paths.shape[1]:
        path = paths[before, counts[before]]
        path[0], path[1] = first, second
        path[before] = _reversed(edges, steps[place])
        counts[before] += 1
        place += 1


@allocating_entry
def paths_between(edges: Edges, start: int, end: int, most: int, longest: int) -> np.ndarray:
    """[n, 3] the steps of up to `most` paths of each length between two entities. Short ones end in NONE.

    `longest` is 2 or 3.
    """
    found, counts = np.full((3, most, 3), NONE, np.int32), np.zeros(3, np.int64)
    near = np.arange(edges.starts[end], edges.starts[end + 1], 1 + (edges.starts[end + 1] - edges.starts[end]) // 5000)
    near = near[np.argsort(edges.targets[near])]
    neighbours = edges.targets[near]

    arrivals = Arrivals(neighbours, edges.steps[near], found, counts)
    _arrive(edges, arrivals, start, 0, NONE, NONE)
    first, stop = edges.starts[start], edges.starts[start + 1]
    for i in range(first, stop, _stride(first, stop, 20 * EDGES_IN_A_SEARCH)):
        a = edges.targets[i]
        if a != start and a != end:
            _arrive(edges, arrivals, a, 1, edges.steps[i], NONE)
    for i in range(first, stop if longest == 3 else first, _stride(first, stop, EDGES_IN_A_SEARCH)):
        a = edges.targets[i]
        if a != start and a != end:
            low, high = edges.starts[a], edges.starts[a + 1]
            for j in range(low, high, _stride(low, high, EDGES_IN_A_SEARCH)):
                b = edges.targets[j]
                if b != start and b != end and b != a:
                    _arrive(edges, arrivals, b, 2, edges.steps[i], edges.steps[j])
    paths = found.reshape(-1, 3)
    return paths[paths[:, 0] != NONE]


@allocating_entry
def count_hits(
    edges: Edges, step: int, starts: np.ndarray, paths: np.ndarray, is_seen: np.ndarray, routes: Routes
) -> np.ndarray:
    """[paths, 2] how many pairs each path joins from these entities, and how many of them the step joins too.

    `is_seen` [entities] is scratch, and false before and after.
    """
    counts = np.zeros((len(paths), 2), np.int64)
    for start in starts:
        for rule in range(len(paths)):
            found = routes.entities[: follow(edges, start, paths[rule], routes), 0]
            for end in found:
                if not is_seen[end]:
                    is_seen[end] = True
                    counts[rule, 0] += 1
                    counts[rule, 1] += _has_edge(edges, start, step, end)
            for end in found:
                is_seen[end] = False
    return counts


@kernel
def _place(entity: int, places: np.ndarray, listed: np.ndarray, count: int) -> tuple[int, int]:
    """An entity's place in a list, which it joins if there is room, and the list's new length. The last is a spare."""
    if places[entity] != NONE:
        return np.int64(places[entity]), count  # type: ignore[return-value]
    if count == len(listed) - 1:
        return count, count
    places[entity], listed[count] = count, entity
    return count, count + 1


@entry
def likeness(edges: Edges, entity: int, places: np.ndarray, listed: np.ndarray, cosines: np.ndarray) -> int:
    """List the entities that share edges with one, with the cosines of their tf-idf vectors. Returns their number."""
    count, low, high = 0, edges.starts[entity], edges.starts[entity + 1]
    for i in range(low, high, _stride(low, high, EDGES_AT_A_STEP)):
        first, stop = _span(edges, edges.targets[i], _reversed(edges, edges.steps[i]))
        for j in range(first, stop if stop - first <= COMMON_EDGE else first):
            other = edges.targets[j]
            if other != entity:
                before = count
                place, count = _place(other, places, listed, count)
                share = edges.rarity[i] / (edges.norms[entity] * edges.norms[other])
                cosines[place] = share if count > before else cosines[place] + share
    for other in listed[:count]:
        places[other] = NONE
    return count


@allocating_entry
def gather_evidence(
    edges: Edges,
    start: int,
    step: int,
    paths: np.ndarray,
    confidences: np.ndarray,
    voters: np.ndarray,
    votes: np.ndarray,
    places: np.ndarray,
    listed: np.ndarray,
    routes: Routes,
) -> tuple[np.ndarray, np.ndarray]:
    """List a question's candidates, and return their features [n, FEATURES] and whether train has each as an answer.

    The paths come most confident first. `places` [entities] is scratch, and NONE before and after.
    """
    features, count = np.empty((len(listed), FEATURES), np.float32), 0
    ends, last_rule = routes.entities[:, 0], np.empty(len(listed), np.int32)
    for source in range(len(voters) + len(paths)):
        rule, found = source - len(voters), 0
        if rule >= 0:
            found = follow(edges, start, paths[rule], routes)
        else:
            first, stop = _span(edges, voters[source], step)
            for i in range(first, stop, _stride(first, stop, EDGES_AT_A_STEP)):
                ends[found], found = edges.targets[i], found + 1
        for route in range(found):
            end, before = ends[route], count
            place, count = _place(end, places, listed, count)
            if count > before:
                features[place] = 0
                last_rule[place] = NONE
            if rule < 0:
                features[place, 2] += votes[source] * (end != start)
                continue
            features[place, 3] += confidences[rule] * routes.resources[route]
            if last_rule[place] != rule:
                features[place, 0] = max(features[place, 0], confidences[rule])
                features[place, 1] += confidences[rule]
                last_rule[place] = rule
    is_known = np.zeros(count, np.bool_)
    first, stop = _span(edges, start, step)
    for place in range(count):
        found = _first_at_least(edges.targets, first, stop, listed[place])
        is_known[place], places[listed[place]] = found < stop and edges.targets[found] == listed[place], NONE
    return features[:count], is_known
