"""The suite that every model inherits."""

import graphs
import numpy as np
import pytest
import torch
from formulas import DISTANCES, brute_force_ranks, exported_scorers, scorer

import kgdist
from kgdist.data.partitions import Partitions
from kgdist.distributed.process_group import ProcessGroup
from kgdist.evaluation.ranking import Ranker
from kgdist.kernels.autograd import AutogradKernels
from kgdist.kernels.backend import Backend
from kgdist.kernels.spec import Side
from kgdist.models import MODELS, build_model, configure
from kgdist.models.parameters import Parameters
from kgdist.scoring.triples import apply, score_triples
from kgdist.sharding.partition_shards import PartitionShards
from kgdist.tables import Schema, Table

ENTITIES, RELATIONS, DIM = 23, 3, 10
CPU = torch.device("cpu")
QUICK = {"model.form": "paper", "optimizer.learning_rate": 0.01, "epochs": 100, "batch_size": 200, "model.dim": 32}
VARIANTS = {name: {"model.name": name} for name in MODELS} | {
    "slm": {"model.name": "slm", "epochs": 100, "validation.every": 0},  # it is slow to start on so few triples
    "transg paper": QUICK | {"model.variances": "learned"},
    "transg program": QUICK | {"model.form": "program", "model.weights": "counts"},
    "transg scales": {"model.scales": True},
    "kg2e likelihood": {"model.name": "kg2e", "model.similarity": "likelihood"},
}
pytestmark = pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)


def needs_reciprocal(variant):
    return "model.scales" in variant or variant.get("model.name") == "ptranse"


def random_model(settings, rows=RELATIONS):
    rng = np.random.default_rng(1)
    model = build_model(configure(settings | {"model.dim": DIM}))
    parameters = Parameters(model)
    entities, relations = parameters.new_entities(ENTITIES, rng), parameters.new_relations(2 + rng.random(rows), rng)
    for tables in (entities, relations):
        for name in tables.keys() - {"weight", "scale", "guided"}:
            values = (
                rng.uniform(0.3, 2, tables[name].shape)
                if name == "variance"
                else rng.normal(0, 0.5, tables[name].shape)
            )
            tables[name] = torch.tensor(values, dtype=torch.float32)
    if "normal" in relations:
        relations["normal"] /= relations["normal"].norm(dim=-1, keepdim=True)
    if relations["weight"].shape[1] > 1:
        relations["weight"][1:, :4] = torch.tensor([0.0, 0.2, 0.0, 0.8])
    triples = rng.integers([ENTITIES, RELATIONS, ENTITIES], size=(90, 3), dtype=np.int32)
    return model, entities, relations, triples[triples[:, 1].argsort()]


def rows_of(tables, index):
    return {name: table[index] for name, table in tables.items()}


def shards_of(entities, count):
    partitions = Partitions(ENTITIES, count)

    def source(partition):
        return rows_of(entities, slice(*partitions.starts[partition : partition + 2]))

    return PartitionShards(
        ProcessGroup(), partitions, source, Schema({name: Table(table[:0]) for name, table in entities.items()}), CPU
    )


@pytest.mark.parametrize("distance", DISTANCES)
def test_every_path_gives_the_formula(variant, distance):
    reciprocal = needs_reciprocal(variant)  # which finds only tails
    model, entities, relations, triples = random_model(
        variant | {"if_used.model.distance": distance, "model.reciprocal": reciprocal}
    )
    score = scorer(model.config, entities, relations)
    expected = pytest.approx([score(*triple) for triple in triples], rel=1e-4, abs=2e-4)
    assert apply(model.score, shards_of(entities, 3), relations, triples).tolist() == expected

    head, relation, tail = torch.tensor(triples).long().T
    heads, tails, formula = rows_of(entities, head), rows_of(entities, tail), model.ranking_formula
    for kernels in [AutogradKernels(model)] + (
        [] if formula is model else [Backend(CPU, 1, choice).select(formula) for choice in ("reference", "auto")]
    ):
        for side, known, answers in ((Side.TAIL, heads, tails), (Side.HEAD, tails, heads))[: 2 - reciprocal]:
            queries = kernels.prepare_queries(relations, known, relation, torch.full_like(relation, side))
            assert kernels.answer_scores(queries, relations, answers).tolist() == expected


@pytest.mark.parametrize(("reciprocal", "distance"), [(False, "l2"), (True, "l1")])
def test_ranks_equal_brute_force_for_any_chunk_size(variant, reciprocal, distance):
    reciprocal |= needs_reciprocal(variant)
    settings = variant | {"if_used.model.distance": distance, "model.reciprocal": reciprocal}
    model, entities, relations, facts = random_model(settings, rows=RELATIONS * (1 + reciprocal))
    asked, score = facts[facts[:, 0] != facts[:, 2]][::-4], scorer(model.config, entities, relations)
    known = set(map(tuple, facts.tolist()))
    expected = brute_force_ranks(score, ENTITIES, asked.tolist(), known, RELATIONS if reciprocal else None)
    assert (expected[0] != expected[1]).any()

    ranker = Ranker(asked, [facts[:50], facts[40:]], RELATIONS, reciprocal)
    for partitions, threads, at_once in ((1, 1, 0), (2, 2, 1), (ENTITIES, 3, 17)):
        ranks = ranker.rank(
            model.ranking_formula, shards_of(entities, partitions), relations, Backend(CPU, threads), at_once
        )
        np.testing.assert_array_equal(ranks, expected)
    if reciprocal:
        both = [(score(h, r, t) + score(t, r + RELATIONS, h)) / 2 for h, r, t in asked]
        assert score_triples(model, shards_of(entities, 2), relations, asked) == pytest.approx(both, rel=1e-4, abs=1e-4)


def test_equal_vectors_get_the_middle_rank(variant):
    model, entities, relations, triples = random_model(variant)
    shards = shards_of(rows_of(entities, [0] * ENTITIES), 5)
    ranks = Ranker(triples, [triples], RELATIONS, False).rank(model.ranking_formula, shards, relations, Backend(CPU, 2))
    assert (ranks.raw == (ENTITIES + 1) / 2).all()


def test_a_score_that_is_not_finite_is_an_error(variant):
    model, entities, relations, triples = random_model(variant)
    entities["vector"][3, 0] = torch.nan
    with pytest.raises(kgdist.KgdistError, match="not finite"):
        Ranker(triples, [triples], RELATIONS, False).rank(
            model.ranking_formula, shards_of(entities, 2), relations, Backend(CPU, 1)
        )


def test_it_learns_a_grid_and_serves_every_command(variant, grid, tmp_path):
    kgdist.train(data=grid, out=tmp_path, settings=variant | {"checkpoint.every": 1000})
    assert kgdist.evaluate(tmp_path)["filtered"]["hits_at_10"] > 0.5  # chance is 0.07
    assert kgdist.classify(tmp_path)["accuracy"] > 0.7
    sizes = [sum(component["size"] for component in relation["components"]) for relation in kgdist.components(tmp_path)]
    assert sum(sizes) == len(graphs.stored_ids(grid, "train"))


@pytest.mark.parametrize(
    "more",
    [{"negatives.kind": "shared"}, {"negatives.kind": "filtered", "negatives.relations": 1}],
    ids=["shared", "filtered"],
)
def test_a_resumed_run_equals_an_unbroken_one(variant, more, grid, tmp_path):
    settings = variant | more | {"if_used.model.pretrain_epochs": 1, "batch_size": 200, "validation.every": 2}
    options = {"data": grid, "dim": 12}
    whole = kgdist.train(out=tmp_path / "whole", epochs=4, settings=settings | {"threads": 1}, **options)
    for epochs in (1, 4):
        pieces = kgdist.train(out=tmp_path / "pieces", epochs=epochs, settings=settings | {"threads": 3}, **options)

    assert graphs.checkpoint_bytes(tmp_path / "pieces") == graphs.checkpoint_bytes(tmp_path / "whole")
    assert [epoch["loss"] for epoch in pieces["history"]] == [epoch["loss"] for epoch in whole["history"]]
    assert pieces["best"]["epoch"] == whole["best"]["epoch"]


@pytest.mark.parametrize("reciprocal", [pytest.param(False, marks=[pytest.mark.slow, pytest.mark.exhaustive]), True])
def test_export_score_predict_and_evaluate_agree(variant, reciprocal, small_grid, tmp_path):
    reciprocal |= needs_reciprocal(variant)
    settings = variant | {"model.reciprocal": reciprocal, "if_used.model.pretrain_epochs": 1, "validation.every": 0}
    kgdist.train(data=small_grid, out=tmp_path / "run", dim=6, epochs=2, settings=settings)
    (tmp_path / "run/paths.safetensors").unlink(missing_ok=True)  # PTransE's
    kgdist.export(tmp_path / "run", out=tmp_path / "export")
    for_tails, for_heads = exported_scorers(tmp_path / "export")
    model, test = kgdist.Predictor(tmp_path / "run"), graphs.stored_triples(small_grid, "test")
    scores = [row["score"] for row in model.score(graphs.table(test))]
    assert scores == pytest.approx([(for_tails(*t) + for_heads(*t)) / 2 for t in test], rel=1e-4, abs=1e-4)

    ranks = []
    for h, r, t in test:
        tails, heads = model.predict(head=h, relation=r, top=99), model.predict(relation=r, tail=t, top=99)
        expected = [for_tails(h, r, a["entity"]) for a in tails] + [for_heads(a["entity"], r, t) for a in heads]
        assert [a["score"] for a in tails + heads] == pytest.approx(expected, rel=1e-4, abs=2e-4)
        ranks += [1 + [a["entity"] for a in answers].index(true) for answers, true in ((tails, t), (heads, h))]
        # Unlike predict, evaluate counts the question's own entity.
        ranks[-2] += for_tails(h, r, h) > for_tails(h, r, t)
        ranks[-1] += for_heads(t, r, t) > for_heads(h, r, t)
    assert [a["entity"] for a in model.predict(head=h, relation=r, top=3)] == [a["entity"] for a in tails[:3]]
    assert kgdist.evaluate(tmp_path / "run")["raw"]["mean_rank"] == pytest.approx(np.mean(ranks), abs=0.2)
