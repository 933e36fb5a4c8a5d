"""The schedule by rows, and the collectives that carry it out."""

from fractions import Fraction
from functools import partial

import graphs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import Dataset
from kgdist.distributed.local import launch_local
from kgdist.kernels import routing
from kgdist.models import build_model, configure
from kgdist.models.parameters import Parameters
from kgdist.sharding.prefetcher import open_channel
from kgdist.sharding.relation_merge import RelationMerger
from kgdist.sharding.row_schedule import HUBS_PER_CELL, Hubs, assign, draw_cells, round_count
from kgdist.sharding.row_shards import RowShards
from kgdist.training.initialisation import random_entities, random_relations
from kgdist.training.row_loader import RowLoader
from kgdist.training.step_config import step_config

CPU = torch.device("cpu")
WORKERS = 3


def scheduled(heads, tails, workers, seed, with_copies=False):
    rng, degrees = np.random.default_rng(seed), np.bincount(np.concatenate([heads, tails]))
    top = np.argsort(-degrees)[: HUBS_PER_CELL * workers**2]
    cells = draw_cells(workers**2, Hubs(top, degrees[top], int(degrees.sum() - degrees[top].sum())), rng)
    return assign(heads, tails, workers, cells, rng, with_copies)


@given(st.integers(2, 70), st.integers(1, 300), st.booleans(), st.integers(0, 99))
def test_each_triple_is_trained_once_and_no_two_workers_share_an_entity(workers, entities, with_copies, seed):
    heads, tails = np.random.default_rng(seed).integers(entities, size=(2, 2000), dtype=np.int32)
    found = scheduled(heads, tails, workers, seed, with_copies)
    assert sorted(np.arange(2000)[found.triple][found.is_trained]) == list(range(2000))
    assert found.worker.max() < workers
    assert found.round.max() < round_count(workers)
    user = {}
    for ends in (heads, tails):
        for entity, round_, worker in zip(ends[found.triple], found.round, found.worker, strict=True):
            assert user.setdefault((entity, round_), worker) == worker


@pytest.mark.parametrize("workers", [2, 6, 8, 10])
def test_hubs_do_not_unbalance_the_workers(workers):
    heads, tails = (np.random.default_rng(0).random((2, 2_000_000)) ** 2.5 * 200_000).astype(np.int32)
    found = scheduled(heads, tails, workers, 0)
    sizes = np.bincount(found.round * workers + found.worker).reshape(-1, workers)
    assert sizes.max(axis=1).sum() < 1.05 * len(heads) / workers


def test_rows_change_nodes_only_every_ninth_round():
    heads, tails = np.random.default_rng(0).integers(500, size=(2, 50_000), dtype=np.int32)
    found = scheduled(heads, tails, 64, 0)
    stays = np.unique([heads, found.round // 9, found.worker // 8], axis=1)
    assert stays.shape[1] == np.unique([heads, found.round // 9], axis=1).shape[1]


def count_uses(data, world):
    """Two epochs in which each triple adds 1 to the rows of its ends. Returns the tables before and after."""
    dataset, model = Dataset(data), build_model(configure({"model.dim": 2, "negatives.kind": "filtered"}))
    first = partial(random_entities, parameters := Parameters(model), model.whole_config, dataset)
    facts, ids = set(graphs.stored_ids(data, "train")), np.arange(dataset.partitions.entities)
    with open_channel(world, CPU) as exchange, open_channel(world, CPU) as planning:
        shards = RowShards(world, dataset.partitions, first, parameters.entities, CPU, exchange, world.fork(CPU))
        loader, before = (
            RowLoader(model.whole_config, BucketReader(dataset, False), shards, planning),
            shards.gather(ids),
        )
        for epoch in (1, 2):
            for _, round_ in loader.rounds(0, epoch, is_last=epoch == 2):
                loader.prefetch(Fraction(1, 3))
                ends = round_.triples[:, [0, 2]].flatten()
                shards.buffer["vector"].index_add_(0, ends, torch.ones(len(ends), 2))
                pool = round_.pool.rows.numpy()
                assert sorted(pool) == sorted(set(ends.tolist()))
                slot = dict(zip(shards.ids(pool), pool, strict=True))
                among = np.array(
                    [(slot[h], r, slot[t]) for h, r, t in facts if h in slot and t in slot], dtype=np.int32
                )
                assert round_.facts.contains(among.reshape(-1, 3)).all()
        stored = {partition: tables["vector"] for partition, tables in shards.for_checkpoint(copy=True)}
    stored = world.reduce_on_leader(stored, lambda parts: {key: own[key] for own in parts for key in own})
    return before["vector"], shards.gather(ids)["vector"], torch.cat([stored[key] for key in sorted(stored)])


def changes(rank, interval):
    """A worker's uses of five relations, and what it adds to their vectors and to their accumulators."""
    rng = np.random.default_rng([rank, interval])
    uses = rng.integers(3, size=5)
    return uses, rng.normal(size=(5, 1, 2)) * (uses > 0)[:, None, None], rng.random((5, 1)) * (uses > 0)[:, None]


def merge_intervals(data, world):
    """Returns the first tables, and this worker's vectors after each of three intervals, and the last tables."""
    model = build_model(configure({"model.name": "transe", "model.dim": 2, "model.reciprocal": False}))
    tables = random_relations(parameters := Parameters(model), model.whole_config, Dataset(data))
    rules, first, seen = step_config(model, parameters).relations, tables["vector"].numpy().copy(), []
    with open_channel(world, CPU) as channel:
        merger = RelationMerger(channel, tables)
        for interval in range(3):
            uses, steps, squares = map(torch.from_numpy, changes(world.rank, interval))
            tables["vector"] += steps
            tables["vector_adagrad"] += squares
            merger.merge(rules, uses.int())
            merger.send()
            seen.append(tables["vector"].numpy().copy())
        merger.finish(rules)
    return world.reduce_on_leader((first, seen, tables), list)


@pytest.fixture(scope="module")
def on_real_ranks(tmp_path_factory):
    data = graphs.import_splits({"train": graphs.at_random(900, 400, 5)}, tmp_path_factory.mktemp("rows"), partitions=2)
    return data, *launch_local(lambda world: (count_uses(data, world), merge_intervals(data, world)), WORKERS, 60)


def test_rows_reach_each_user_and_then_their_partitions_files(on_real_ranks):
    data, (before, after, stored), _ = on_real_ranks
    degrees = np.bincount(np.array(graphs.stored_ids(data, "train"))[:, [0, 2]].ravel())
    np.testing.assert_allclose(after - before, 2 * np.stack([degrees, degrees], axis=1), atol=1e-4)
    assert stored.equal(after)


def test_a_merge_is_the_mean_by_use_an_interval_late(on_real_ranks):
    results = on_real_ranks[2]
    agreed, squares = results[0][0], 0
    for interval in range(3):
        uses, steps, added = map(np.array, zip(*(changes(rank, interval) for rank in range(WORKERS)), strict=True))
        for rank, (_, seen, _) in enumerate(results):
            np.testing.assert_allclose(seen[interval], agreed + steps[rank], atol=1e-5)
        agreed = agreed + (steps * (uses / np.maximum(uses.sum(axis=0), 1))[:, :, None, None]).sum(axis=0)
        squares += added.sum(axis=0)
    for _, _, tables in results:
        np.testing.assert_allclose(tables["vector"], agreed, atol=1e-5)
        np.testing.assert_allclose(tables["vector_adagrad"], squares, atol=1e-5)
        assert tables["vector"].equal(results[0][2]["vector"])


@pytest.mark.parametrize("kernel", ["on_host", "in_blocks"])
@pytest.mark.parametrize(("sign", "dim"), [(1, 5), (-1, 37)])
def test_routing_finds_the_nearest_live_centre(kernel, sign, dim, monkeypatch):
    monkeypatch.setattr(routing, "on_host", getattr(routing, kernel))
    monkeypatch.setattr(routing, "BLOCK_FLOATS", 5000)
    rng = np.random.default_rng(0)
    entities, centres = (rng.standard_normal(shape, dtype=np.float32) for shape in ((50, dim), (7, 4, dim)))
    weight, triples = rng.random((7, 4)) * (rng.random((7, 4)) < 0.7), rng.integers([50, 7, 50], size=(500, 3))
    points = entities[triples[:, 2]] + sign * entities[triples[:, 0]]
    distances = np.linalg.norm(points[:, None] - centres[triples[:, 1]], axis=-1)
    relations = {"centre": torch.tensor(centres), "weight": torch.tensor(weight)}
    found = routing.nearest_centres(torch.tensor(entities), sign, relations, torch.tensor(triples).int())
    assert found.tolist() == np.where(weight[triples[:, 1]] > 0, distances, np.inf).argmin(axis=1).tolist()
