from collections import Counter
from itertools import combinations

import graphs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgdist.config import NegativesConfig
from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import Dataset
from kgdist.sharding import affine_plane
from kgdist.sharding.partition_schedule import choose_order, plan_epoch
from kgdist.sharding.partition_shards import WAVE, Move, in_waves, next_layout
from kgdist.training.generator import DeviceGenerator
from kgdist.training.partition_loader import load_round


@pytest.mark.parametrize("q", [2, 3, 4, 5, 7, 8, 9, 16, 25, 27])
def test_two_points_lie_on_exactly_one_line(q):
    lines = affine_plane.lines(q)
    assert all(sorted(direction.ravel()) == list(range(q * q)) for direction in lines)
    pairs = Counter(pair for line in lines.reshape(-1, q).tolist() for pair in combinations(sorted(line), 2))
    assert len(pairs) == q * q * (q * q - 1) // 2
    assert set(pairs.values()) == {1}


@given(st.integers(1, 70), st.integers(1, 20), st.integers(9, 70), st.integers(0, 99))
def test_each_triple_is_trained_exactly_once(partitions, workers, capacity, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(8, size=(partitions, partitions)) * (rng.random((partitions, partitions)) < 0.7)
    trained = Counter()
    for round_ in plan_epoch(partitions, workers, choose_order(partitions, workers, capacity), rng):
        held = [partition for group in round_ for partition in group.partitions]
        assert len(round_) == workers
        assert len(held) == len(set(held))
        for group in round_:
            assert len(group.partitions) <= capacity
            rows = [(h, t, i) for h in group.partitions for t in group.partitions for i in range(sizes[h, t])]
            own = [row for row, is_trained in zip(rows, group.trains(sizes), strict=True) if is_trained]
            assert group.count(sizes) == len(own)
            trained.update(own)
    assert trained == Counter((h, t, i) for (h, t), size in np.ndenumerate(sizes) for i in range(size))


@pytest.mark.parametrize(("workers", "order"), [(1, 1), (2, 2), (3, 3), (4, 4), (8, 8)])
def test_with_room_each_worker_takes_one_line(workers, order):
    assert choose_order(64, workers, capacity=64) == choose_order(1024, workers, capacity=1024) == order


@pytest.mark.parametrize(("workers", "keeps"), [(1, False), (2, False), (3, True)])
def test_the_loaded_rounds_are_the_stored_triples(workers, keeps, tmp_path):
    triples = graphs.at_random(60_000, 900, 5)  # several row groups in each file
    dataset = Dataset(graphs.import_splits({"train": triples}, tmp_path, partitions=5))
    reader, layouts, loaded = BucketReader(dataset, keeps), [{}] * workers, []
    rng, largest, cpu = np.random.default_rng(0), dataset.partitions.largest, torch.device("cpu")
    for round_ in plan_epoch(5, workers, workers, rng):
        layouts = list(map(next_layout, layouts, round_, strict=False))
        for group, layout in zip(round_, layouts, strict=True):
            resident = load_round(reader, NegativesConfig(), group, layout, cpu).shuffled(DeviceGenerator(rng, cpu))
            ids = {
                slot * largest + i: dataset.partitions.starts[partition] + i
                for partition, slot in layout.items()
                for i in range(dataset.partitions.size(partition))
            }
            assert sorted(resident.pool.rows.tolist()) == sorted(ids)
            loaded += [(ids[h], r, ids[t]) for h, r, t in resident.triples.tolist()]
    assert sorted(loaded) == sorted(graphs.stored_ids(tmp_path, "train"))


@given(st.lists(st.permutations(range(4)), max_size=40))
def test_waves_keep_every_move_and_bound_what_is_in_transit(pairs):
    moves = [Move(partition, *pair[:2]) for partition, pair in enumerate(pairs)]
    waves = in_waves(moves)
    assert sorted(move for wave in waves for move in wave) == moves
    assert all(max(Counter(worker for move in wave for worker in move[1:]).values()) <= WAVE for wave in waves)
