import shutil
from collections import Counter

import graphs
import numpy as np
import pytest
from formulas import brute_force_ranks, scorer

import kgdist
from kgdist import KgdistError
from kgdist.runs.run import Run


@pytest.fixture(scope="module")
def run(grid, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    kgdist.train(data=grid, out=folder, dim=8, epochs=6, settings={"model.distance": "l2", "validation.every": 0})
    return folder


@pytest.mark.parametrize("workers", [1, 3])
def test_metrics_equal_brute_force_on_the_stored_files(workers, run, grid):
    entities, relations = graphs.parameters(run)
    facts = {triple for split in ("train", "valid", "test") for triple in graphs.stored_ids(grid, split)}
    score = scorer(Run(run).config.model, entities, relations)
    expected = brute_force_ranks(score, len(entities["vector"]), graphs.stored_ids(grid, "test"), facts)
    result = kgdist.evaluate(run, workers=workers)
    for kind, ranks in zip(("raw", "filtered"), expected, strict=True):
        hits = {f"hits_at_{k}": (ranks <= k).mean() for k in (1, 3, 10)}
        assert result[kind] == pytest.approx({"mrr": (1 / ranks).mean(), "mean_rank": ranks.mean(), **hits}, rel=1e-12)
    relation = np.array([r for _, r, _ in graphs.stored_ids(grid, "test")])
    for side, ranks in zip(("tail", "head"), expected[1], strict=True):
        assert result["by_side"][side]["filtered"]["mean_rank"] == pytest.approx(ranks.mean())
        for row, label in enumerate(graphs.labels(grid, "relations")):
            assert result["by_relation"][label][side]["filtered"]["mean_rank"] == pytest.approx(
                ranks[relation == row].mean()
            )


def test_relations_fall_into_categories(tmp_path):
    pairs = {"1-1": ["ab", "cd"], "1-N": ["ab", "ac"], "N-1": ["ab", "cb"], "N-N": ["ab", "ad", "cb", "cd"]}
    triples = [(head, name, tail) for name, own in pairs.items() for head, tail in own]
    graphs.import_splits({"train": triples, "test": triples}, tmp_path / "data")
    kgdist.train(data=tmp_path / "data", out=tmp_path / "run", dim=4, epochs=1)
    result = kgdist.evaluate(tmp_path / "run")
    for name, own in pairs.items():
        assert result["by_relation"][name] == result["by_category"][name] | {"category": name}
        assert result["by_category"][name]["triples"] == len(own)


def test_a_limit_takes_the_same_sample_each_time(run):
    result = kgdist.evaluate(run, split="train", limit=25)
    assert result["triples"] == 25
    assert result == kgdist.evaluate(run, split="train", limit=25)


def test_another_dataset_is_matched_by_label(run, grid, tmp_path):
    splits = {split: graphs.stored_triples(grid, split) for split in ("train", "valid", "test")}
    splits["train"].append(("a newcomer", "a new relation", "0,0"))
    other = graphs.import_splits(splits, tmp_path / "other", partitions=3)
    assert kgdist.evaluate(run, data=other)["filtered"] == pytest.approx(kgdist.evaluate(run)["filtered"])
    with pytest.raises(KgdistError, match="does not know, such as 'a newcomer'"):
        kgdist.evaluate(run, data=other, split="train")


def test_unseen_entities_are_ranked_and_counted_and_false_rows_are_not(tmp_path):
    (tmp_path / "test.tsv").write_text("0,0\teast\tnew\t1\n0,0\teast\t1,0\t1\n0,0\teast\t2,2\t-1\n")
    kgdist.import_triples(graphs.table(graphs.grid(3)), test=tmp_path / "test.tsv", out=tmp_path / "data")
    kgdist.train(data=tmp_path / "data", out=tmp_path / "run", dim=4, epochs=1)
    result = kgdist.evaluate(tmp_path / "run")
    assert (result["triples"], result["with_unseen_entity"], result["candidates"]) == (2, 1, 10)
    with pytest.raises(KgdistError, match="has no valid triples"):
        kgdist.evaluate(tmp_path / "run", split="valid")
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(KgdistError, match=r"no longer at .* --data"):
        kgdist.evaluate(tmp_path / "run")


@pytest.mark.parametrize(("options", "message"), [({"split": "dev"}, "Unknown split"), ({"limit": 0}, "--limit")])
def test_bad_options_are_named(options, message, run):
    with pytest.raises(KgdistError, match=message):
        kgdist.evaluate(run, **options)


def test_the_baseline_and_the_degrees_equal_brute_force(run, grid):
    train, test = (graphs.stored_ids(grid, split) for split in ("train", "test"))
    facts, count = {*train, *test, *graphs.stored_ids(grid, "valid")}, Run(run).partitions.entities
    tails, heads = (Counter((triple[1], triple[end]) for triple in train) for end in (2, 0))
    by_tail = brute_force_ranks(lambda h, r, t: tails[r, t], count, test, facts)[1][0]
    by_head = brute_force_ranks(lambda h, r, t: heads[r, h], count, test, facts)[1][1]
    result = kgdist.evaluate(run)
    assert result["baseline"]["mean_rank"] == pytest.approx(np.mean([by_tail, by_head]))
    degrees = Counter(entity for triple in train for entity in triple[::2])
    is_busy = np.array([[degrees[triple[end]] >= 10 for triple in test] for end in (2, 0)])
    assert result["by_degree"]["10-99"]["baseline"]["mean_rank"] == pytest.approx(
        np.stack([by_tail, by_head])[is_busy].mean()
    )


def test_evaluation_and_validation_can_be_limited_to_a_relation_and_a_side(grid, tmp_path):
    settings = {"validation": {"relations": ["east"], "side": "head"}}
    best = kgdist.train(data=grid, out=tmp_path, dim=8, epochs=2, settings=settings)["best"]
    expected = kgdist.evaluate(tmp_path, split="valid")["by_relation"]["east"]["head"]["filtered"]
    assert kgdist.evaluate(tmp_path, split="valid", relations=["east"], side="head")["filtered"] == pytest.approx(
        expected
    )
    assert best["valid"] == pytest.approx(expected)
    with pytest.raises(KgdistError, match="Unknown relation 'est'"):
        kgdist.evaluate(tmp_path, relations=["est"])
