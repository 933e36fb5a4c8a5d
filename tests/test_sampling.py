from collections import Counter

import graphs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgdist.config import Config
from kgdist.data.dataset import Dataset
from kgdist.kernels.cpu.membership import TripleSet
from kgdist.kernels.operators import translate
from kgdist.kernels.spec import NONE, Chunks, Comparator, Formula, Projection, Side
from kgdist.training.generator import DeviceGenerator
from kgdist.training.round_data import NegativePool, RoundData
from kgdist.training.sampling import Sampler


def sample(folder, settings, by_relation=False, irreflexive=False, repeats=1):
    dataset = Dataset(folder)
    triples = dataset.sample("train", None)
    pool = NegativePool(torch.arange(dataset.partitions.entities, dtype=torch.int32), torch.empty(0))
    resident = RoundData(torch.tensor(triples).repeat(repeats, 1), None, pool, TripleSet(triples))
    sampler = Sampler(Config.from_settings(settings), dataset.fan_outs())
    formula, marks = (
        Formula(translate, Comparator.L2, Projection(by_relation)),
        torch.full((2 * dataset.relations,), irreflexive),
    )
    chunks = sampler.chunks(resident, formula, marks, DeviceGenerator(np.random.default_rng(0), torch.device("cpu")))
    chunks = Chunks(*(part.numpy() for part in chunks))
    queries = np.stack(chunks[:5], axis=-1)[chunks.known != NONE].tolist()
    return triples.tolist(), chunks, queries


@given(st.integers(1, 300), st.booleans(), st.booleans())
def test_shared_chunks_ask_both_sides_of_each_triple_once(grid, size, reciprocal, by_relation):
    settings = {"negatives.chunk_size": size, "negatives.count": 7, "model.reciprocal": reciprocal}
    triples, chunks, queries = sample(grid, settings, by_relation)
    offset = Dataset(grid).relations
    tails = [[h, r, 1, t, NONE] for h, r, t in triples]
    heads = [[t, r + offset, 1, h, NONE] if reciprocal else [t, r, -1, h, NONE] for h, r, t in triples]
    assert sorted(queries) == sorted(tails + heads)
    assert chunks.negatives.shape == (len(chunks.known), 7)
    real = chunks.known != NONE
    assert real[:, 0].all()
    assert (real[:, :-1] >= real[:, 1:]).all()
    if by_relation:
        assert (chunks.relation == chunks.relation[:, :1])[real].all()


def test_an_entity_is_its_own_negative_except_in_a_loop(tmp_path):
    graphs.import_splits({"train": [("a", "r", "b"), ("c", "r", "c")]}, tmp_path)
    for known, _, _, answer, own_negative in sample(tmp_path, {}, irreflexive=True)[2]:
        assert own_negative == (NONE if known == answer else known)


def test_a_filtered_negative_is_never_a_training_triple(tmp_path):
    graphs.import_splits({"train": graphs.at_random(150, 10, 2)}, tmp_path)
    triples, _, queries = sample(tmp_path, {"negatives.kind": "filtered"}, repeats=20)
    assert len(queries) == 20 * len(triples)
    corrupted = [
        [known, r, own_negative][::side] for known, r, side, _, own_negative in queries if own_negative != NONE
    ]
    assert len(corrupted) > 0.99 * len(queries)
    assert not any(triple in triples for triple in corrupted)


def test_a_triple_with_no_possible_negative_gets_none(tmp_path):
    graphs.import_splits({"train": [(h, "r", t) for h in "ab" for t in "ab"]}, tmp_path)
    assert {query[4] for query in sample(tmp_path, {"negatives.kind": "filtered"})[2]} == {NONE}


@pytest.mark.parametrize(("side", "head_share"), [("unif", 0.5), ("bern", 4 / (4 + 1))])
def test_the_side_follows_tails_per_head(side, head_share, tmp_path):
    graphs.import_splits({"train": [(f"h{i // 4}", "r", f"t{i}") for i in range(100)]}, tmp_path)
    queries = sample(tmp_path, {"negatives.kind": "filtered", "negatives.side": side}, repeats=100)[2]
    assert Counter(query[2] for query in queries)[Side.HEAD] / len(queries) == pytest.approx(head_share, abs=0.02)


@given(st.integers(0, 500), st.sampled_from([5, 2**31 - 1]))
def test_the_triple_set_equals_a_python_set(count, limit):
    triples = np.random.default_rng(count).integers(limit, size=(2 * count + 1, 3), dtype=np.int32)
    members = set(map(tuple, triples[:count].tolist()))
    assert TripleSet(triples[:count]).contains(triples).tolist() == [tuple(t) in members for t in triples.tolist()]


@pytest.mark.parametrize("kind", ["shared", "filtered"])
@pytest.mark.parametrize("projection", [Projection.NONE, Projection.MATRIX])
def test_a_typed_negative_has_the_type_of_its_answer_and_weights_follow_their_triples(kind, projection):
    generator, types = DeviceGenerator(np.random.default_rng(0), torch.device("cpu")), torch.arange(30) % 3
    triples, rows = generator.integers(30, 200, 3), types.argsort().int()
    pool, settings = (
        NegativePool(rows, torch.tensor([0, 10, 20, 30]), types),
        {"negatives.kind": kind, "negatives.chunk_size": 9},
    )
    resident = RoundData(triples, triples.sum(1).float(), pool, TripleSet(triples.numpy()))
    sampler = Sampler(Config.from_settings(settings), np.ones((2, 30)))
    chunks = sampler.chunks(
        resident, Formula(translate, Comparator.L2, projection), torch.zeros(30, dtype=bool), generator
    )
    real = chunks.known != NONE
    negatives = chunks.negatives[:, None] if kind == "shared" else chunks.own_negative[..., None]
    assert ((negatives % 3 == chunks.answer[..., None] % 3) | (negatives == NONE))[real].all()
    assert len(negatives.unique()) > 25
    assert (chunks.weight == chunks.known + chunks.relation + chunks.answer)[real].all()
