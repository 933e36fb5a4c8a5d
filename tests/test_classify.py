import graphs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdist
from kgdist.evaluation.classification import Labelled, best_threshold, fit_thresholds, make_negatives


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), min_size=1))
def test_no_threshold_beats_the_fitted_one(examples):
    scores, truth = map(np.array, zip(*examples, strict=True))
    best = max(((scores > threshold) == truth).sum() for threshold in np.arange(-6, 6) + 0.5)
    assert ((scores > best_threshold(scores, truth)) == truth).sum() == best


def test_a_relation_absent_from_valid_takes_the_global_threshold():
    examples = Labelled(np.array([[0, r, 0] for r in (0, 0, 2, 2, 2)]), np.array([False, True, False, False, True]), 0)
    assert fit_thresholds(examples, np.array([0.0, 2, 4, 6, 10]), 3).tolist() == [1, 8, 8]


def test_a_made_negative_is_no_fact_and_keeps_to_its_position():
    rng = np.random.default_rng(0)
    facts = np.unique(rng.integers([20, 2, 20], size=(150, 3), dtype=np.int32), axis=0)
    facts[:, 2] += 20 + 20 * facts[:, 1]  # heads are 0 to 19, and each relation has tails of its own
    false = make_negatives(facts, lambda: [facts[:70], facts[70:]], 60, rng)
    assert ((false != facts).sum(axis=1) == 1).all()
    assert not set(map(tuple, false.tolist())) & set(map(tuple, facts.tolist()))
    assert (false[:, 0] < 20).all()
    assert (false[:, 2] // 20 == 1 + false[:, 1]).all()


def test_thresholds_come_from_valid_and_never_from_test(tmp_path):
    splits = graphs.split(graphs.grid(12))
    results = []
    for flipped in (False, True):
        folder = tmp_path / str(flipped)
        folder.mkdir()
        for name in ("valid", "test"):
            true, false = ("-1", "1") if flipped and name == "test" else ("1", "-1")
            far = [(h, r, f"{(int(t.split(',')[0]) + 6) % 12},{t.split(',')[1]}", false) for h, r, t in splits[name]]
            (folder / name).write_text(graphs.tsv([(*triple, true) for triple in splits[name]] + far))
        kgdist.import_triples(
            graphs.table(splits["train"]), valid=folder / "valid", test=folder / "test", out=folder / "data"
        )
        run = kgdist.train(
            data=folder / "data", out=folder / "run", dim=16, epochs=20, settings={"validation.metric": "accuracy"}
        )
        results.append(kgdist.classify(folder / "run"))
        assert run["best"]["valid"] == {"accuracy": results[-1]["valid_accuracy"]}
    assert results[0]["accuracy"] > 0.9
    assert results[1]["accuracy"] == pytest.approx(1 - results[0]["accuracy"])
    assert results[0]["made_negatives"] == {"valid": 0, "test": 0}
