"""The suite that every model inherits."""

import graphs
import numpy as np
import pytest
import torch
from formulas import DISTANCES, brute_force_ranks, scorer

import kgdist
from kgdist.data.partitions import Partitions
from kgdist.distributed.shards import EntityShards
from kgdist.distributed.team import Team
from kgdist.evaluation.ranking import Ranker
from kgdist.kernels.cpu import CpuKernels
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.reference.scoring import build_queries, explain
from kgdist.kernels.spec import Side
from kgdist.models import MODELS, build_model, configure

ENTITIES, RELATIONS, DIM = 23, 3, 10
pytestmark = pytest.mark.parametrize("name", MODELS)


def random_model(name, distance="l2", rows=RELATIONS):
    rng = np.random.default_rng(1)
    settings = {"model.name": name, "model.dim": DIM, "model.distance": distance, "model.init_scale": 0.5}
    model = build_model(configure(settings).model)
    entities, relations = model.new_entities(ENTITIES, rng), model.new_relations(rows, rng)
    for key in relations.keys() & {"vector", "matrix"}:
        relations[key] = torch.tensor(rng.normal(size=relations[key].shape) / 2, dtype=torch.float32)
    if model.is_mixture:
        relations["weight"][1:, :3] = torch.tensor([0.2, 0.0, 0.8])
    triples = rng.integers([ENTITIES, RELATIONS, ENTITIES], size=(90, 3), dtype=np.int32)
    return model, entities, relations, triples[triples[:, 1].argsort()]


def shards_of(entities, count):
    partitions = Partitions(ENTITIES, count)

    def rows(start, stop):
        return {name: table[start:stop] for name, table in entities.items()}

    return EntityShards(
        Team(), partitions, lambda p: rows(*partitions.starts[p : p + 2]), rows(0, 0), torch.device("cpu")
    )


@pytest.mark.parametrize("distance", DISTANCES)
def test_every_path_gives_the_formula(name, distance):
    model, entities, relations, triples = random_model(name, distance)
    score = scorer(name, distance, entities["vector"], relations)
    expected = pytest.approx([score(*triple) for triple in triples], rel=1e-4, abs=1e-4)
    head, relation, tail = torch.tensor(triples).long().T
    heads, tails = entities["vector"][head], entities["vector"][tail]

    assert explain(model.formula, relations, heads, relation, tails).logsumexp(-1).tolist() == expected
    for kernels in (ReferenceKernels(model.formula), CpuKernels(model.formula, 1)):
        for side, known, answers in ((Side.TAIL, heads, tails), (Side.HEAD, tails, heads)):
            queries = build_queries(model.formula, relations, known, relation, torch.full_like(relation, side))
            assert kernels.answer_scores(queries, relations, answers).tolist() == expected


@pytest.mark.parametrize("reciprocal", [False, True])
def test_ranks_equal_brute_force_for_any_chunk_size(name, reciprocal):
    model, entities, relations, facts = random_model(name, rows=RELATIONS * (1 + reciprocal))
    asked = facts[facts[:, 0] != facts[:, 2]][::-4]
    score = scorer(name, "l2", entities["vector"], relations)
    known = set(map(tuple, facts.tolist()))
    expected = brute_force_ranks(score, ENTITIES, asked.tolist(), known, RELATIONS if reciprocal else None)
    assert (expected[0] != expected[1]).any()

    ranker = Ranker(asked, [facts[:50], facts[40:]], RELATIONS, reciprocal)
    for partitions, threads, at_once in ((1, 1, 0), (4, 2, 1), (ENTITIES, 3, 7)):
        ranks = ranker.rank(model.formula, shards_of(entities, partitions), relations, threads, at_once)
        np.testing.assert_array_equal(ranks, expected)


def test_equal_vectors_get_the_middle_rank(name):
    model, entities, relations, triples = random_model(name)
    entities["vector"][:] = entities["vector"][0].clone()
    ranks = Ranker(triples, [triples], RELATIONS, False).rank(model.formula, shards_of(entities, 5), relations, 2)
    assert (ranks.raw == (ENTITIES + 1) / 2).all()


def test_a_score_that_is_not_finite_is_an_error(name):
    model, entities, relations, triples = random_model(name)
    entities["vector"][3, 0] = torch.nan
    with pytest.raises(kgdist.KgdistError, match="not finite"):
        Ranker(triples, [triples], RELATIONS, False).rank(model.formula, shards_of(entities, 2), relations, 1)


def test_defaults_learn_a_grid(name, grid, tmp_path):
    kgdist.train(data=grid, out=tmp_path, model=name)
    assert kgdist.evaluate(tmp_path)["filtered"]["hits_at_10"] > 0.85  # chance is 0.07


@pytest.mark.parametrize("negatives", ["shared", "filtered"])
def test_a_resumed_run_equals_an_unbroken_one(name, negatives, grid, tmp_path):
    settings = {"model.pretrain_epochs": 2, "batch_size": 64, "negatives.kind": negatives, "validation.every": 3}
    options = {"data": grid, "model": name, "dim": 12}
    whole = kgdist.train(out=tmp_path / "whole", epochs=8, settings=settings | {"threads": 1}, **options)
    for epochs in (1, 4, 8):
        pieces = kgdist.train(out=tmp_path / "pieces", epochs=epochs, settings=settings | {"threads": 3}, **options)

    assert graphs.checkpoint_bytes(tmp_path / "pieces") == graphs.checkpoint_bytes(tmp_path / "whole")
    assert [epoch["loss"] for epoch in pieces["history"]] == [epoch["loss"] for epoch in whole["history"]]
    assert pieces["best"]["epoch"] == whole["best"]["epoch"]
