"""Paths against brute force, and as `predict` and `evaluate` use them."""

import shutil
from itertools import permutations

import graphs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import kgdist
from kgdist.rules import walks
from kgdist.rules.evidence import PathFinder
from kgdist.rules.mining import index_edges, mine_rules

ENTITIES, RELATIONS = 7, 2
small_graphs = st.sets(st.tuples(st.integers(0, 6), st.integers(0, 1), st.integers(0, 6)), min_size=1, max_size=25)


def joined(triples, path):
    """The pairs that a path joins without meeting an entity twice."""
    edges = {*triples, *((t, r + RELATIONS, h) for h, r, t in triples)}
    steps = [step for step in path if step >= 0]
    routes = permutations(range(ENTITIES), len(steps) + 1)
    return {(r[0], r[-1]) for r in routes if all((a, s, b) in edges for a, s, b in zip(r, steps, r[1:], strict=False))}


@given(small_graphs, st.lists(st.integers(0, 3), min_size=1, max_size=3), st.integers(0, 1))
def test_walks_equal_brute_force(triples, path, relation):
    edges, path = index_edges(np.array(list(triples), np.int32), ENTITIES, RELATIONS), [*path, -1, -1][:3]
    pairs = joined(triples, path)
    counts = walks.count_hits(
        edges,
        relation,
        np.arange(ENTITIES),
        np.array([path], np.int32),
        np.zeros(ENTITIES, bool),
        walks.Routes.allocate(),
    )
    assert counts.tolist() == [[len(pairs), sum((h, relation, t) in triples for h, t in pairs)]]
    assert {
        pair for pair in permutations(range(ENTITIES), 2) if path in walks.paths_between(edges, *pair, 999, 3).tolist()
    } == pairs


def test_a_triple_is_not_its_own_evidence():
    triples = np.array([(2 * i, 0, 2 * i + 1) for i in range(50)], np.int32)
    finder = PathFinder(edges := index_edges(triples, 100, 1), mine_rules(edges))
    assert not len(finder.rules.step)
    assert (finder.evidence(triples[:, 0], triples[:, 1]).ids == -1).all()


@pytest.fixture(scope="module")
def runs(grid, tmp_path_factory):
    """A poor model, without and with paths."""
    folder = tmp_path_factory.mktemp("paths")
    kgdist.train(data=grid, out=folder / "plain", dim=2, epochs=2, settings={"model.reciprocal": True})
    shutil.copytree(folder / "plain", folder / "paths")
    kgdist.paths(folder / "paths")
    return folder / "plain", folder / "paths"


def test_evaluate_ranks_as_predict_orders_and_paths_help(runs, grid):
    plain, both = map(kgdist.evaluate, runs)
    assert both["without_paths"] == plain["filtered"]
    assert both["filtered"]["mrr"] > max(0.8, 2 * plain["filtered"]["mrr"])
    facts = {triple for split in ("train", "valid", "test") for triple in graphs.stored_triples(grid, split)}
    predictor, ranks = kgdist.Predictor(runs[1]), []
    for h, r, t in graphs.stored_triples(grid, "test"):
        answers = [answer["entity"] for answer in predictor.predict(head=h, relation=r, top=1000)]
        ranks.append(1 + sum((h, r, other) not in facts for other in answers[: answers.index(t)]))
    assert both["by_side"]["tail"]["filtered"]["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=0.02)
    assert both["raw"]["mean_rank"] >= both["filtered"]["mean_rank"] >= 1


def test_test_triples_are_no_evidence(runs, grid, tmp_path):
    splits = {name: graphs.stored_triples(grid, name) for name in ("train", "valid")}
    kgdist.paths(shutil.copytree(runs[0], tmp_path / "run"), data=graphs.import_splits(splits, tmp_path / "data"))
    ours, theirs = (load_file(run / "paths.safetensors") for run in (runs[1], tmp_path / "run"))
    assert sorted(map(tuple, ours["triples"].tolist())) == sorted(graphs.stored_ids(grid, "train"))
    np.testing.assert_allclose(ours["weights"], theirs["weights"], rtol=0.05)


def test_paths_of_another_epoch_are_not_used(runs, grid, tmp_path):
    kgdist.train(data=grid, out=shutil.copytree(runs[1], tmp_path / "run"), epochs=10)
    assert "without_paths" not in kgdist.evaluate(tmp_path / "run")


def test_compare_shows_what_differs(runs, grid, tmp_path):
    kgdist.train(data=grid, out=tmp_path, dim=4, epochs=2, settings={"model.reciprocal": True})
    first, second = kgdist.compare([runs[1], tmp_path], side="tail")
    assert (first["settings"], second["settings"]) == ({"model.dim": 2}, {"model.dim": 4})
    assert second["filtered"] == kgdist.evaluate(tmp_path, split="valid")["by_side"]["tail"]["filtered"]
    assert (first["has_paths"], second["has_paths"]) == (True, False)


@given(small_graphs, st.lists(st.integers(0, 3), min_size=2, max_size=2))
def test_a_paths_resource_is_the_chance_of_a_random_walk(triples, steps):
    edges = index_edges(np.array(list(triples), np.int32), ENTITIES, RELATIONS)
    moves = np.zeros((2 * RELATIONS, ENTITIES, ENTITIES))
    for h, r, t in triples:
        moves[r, h, t] = moves[r + RELATIONS, t, h] = 1
    first, second = (moves / moves.sum(axis=2, keepdims=True).clip(min=1) * (1 - np.eye(ENTITIES)))[steps]
    starts, ends = np.array(list(permutations(range(ENTITIES), 2))).T.copy()
    found = walks.resources_between(edges, starts, ends, np.array([[*steps, -1]], np.int32), walks.Routes.allocate())
    assert found[:, 0] == pytest.approx((first @ second)[starts, ends])


def test_ptranse_brings_a_paths_vector_to_its_relations_and_scores_by_paths(grid, tmp_path):
    settings = {"optimizer.learning_rate": 0.1, "validation.every": 0}
    kgdist.train(data=grid, out=tmp_path / "with", model="ptranse", dim=4, epochs=3, settings=settings)
    kgdist.train(
        data=grid,
        out=tmp_path / "without",
        model="transe",
        dim=4,
        epochs=3,
        settings=settings | {"model.reciprocal": True},
    )
    stored = load_file(tmp_path / "with/paths.safetensors")
    assert (stored["path"][:, 2] == -1).all()

    def gap(name):
        vectors = np.vstack([graphs.parameters(tmp_path / name)[1]["vector"][:, 0], np.zeros(4)])  # the last is no step
        return (
            np.linalg.norm(vectors[stored["path"]].sum(axis=1) - vectors[stored["step"]], axis=1).mean() / vectors.std()
        )

    assert gap("with") < 0.9 * gap("without")
    result = kgdist.evaluate(tmp_path / "with")
    assert result["filtered"]["mrr"] > result["without_paths"]["mrr"] + 0.3


@pytest.mark.slow
@pytest.mark.exhaustive
def test_ptranse_and_its_paths_on_two_workers(grid, tmp_path):
    kgdist.train(data=grid, out=tmp_path, model="ptranse", dim=8, epochs=2, workers=2)
    assert kgdist.evaluate(tmp_path, workers=2)["filtered"] == pytest.approx(kgdist.evaluate(tmp_path)["filtered"])
