"""Relation extraction. The sentences here are generated, for the held-out facts of the graph of places."""

import csv
import json

import graphs
import numpy as np
import pyarrow.csv
import pytest

import kgdist
from benchmarks.sentences import sentences_for
from kgdist import KgdistError, demo
from kgdist.extraction.features import features
from kgdist.extraction.mentions import Mention
from kgdist.extraction.ranking import average_precision, precision_recall, with_top_bonus
from kgdist.extraction.sm2r import Sm2r


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    folder, splits = tmp_path_factory.mktemp("places"), demo.split(demo.geography())
    data, whole = graphs.import_splits(splits, folder / "data"), [t for part in splits.values() for t in part]
    settings = {"negatives": {"relations": 3, "count": 64}, "validation.every": 0}
    kgdist.train(data=data, out=folder / "run", model="transe", dim=32, epochs=10, settings=settings)
    train, test = sentences_for(splits["train"][:1500], whole, 0), sentences_for(splits["test"], whole, 1)
    return {"sentences": test, "train": train, "run": folder / "run", "epochs": 5}, splits


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("how", "gain"), [({"combine": "average"}, 0.1), ({"combine": "top", "top": 1}, 0)], ids=str)
def test_the_graph_model_improves_on_text_alone(how, gain, places, tmp_path):
    result = kgdist.extract(out=tmp_path, **places[0], **how)
    assert result["average_precision"]["text"] > 0.3
    assert result["average_precision"]["combined"] > result["average_precision"]["text"] + gain
    facts, curves = read(tmp_path / "facts.csv"), read(tmp_path / "precision_recall.csv")
    scores = [float(fact["score"]) for fact in facts]
    assert scores == sorted(scores, reverse=True)
    assert curves[-1]["text_recall"] == curves[-1]["combined_recall"]
    assert result["pairs_trained_on"] > 0
    assert len(curves) < len(facts)


def test_the_graph_labels_bare_sentences_and_known_facts_are_not_new(places, tmp_path):
    options, splits = places
    bare = options["train"].drop_columns("relation")
    result = kgdist.extract(out=tmp_path / "new", **options | {"train": bare})
    assert result["average_precision"]["combined"] > 0.4
    result = kgdist.extract(out=tmp_path / "old", **options | {"train": bare, "sentences": bare})
    assert result["average_precision"] == {}
    found = {(fact["head"], fact["relation"], fact["tail"]) for fact in read(tmp_path / "old/facts.csv")}
    assert found
    assert not found & set(splits["train"])


def test_the_command_reads_files_with_no_header(places, tmp_path):
    for name in ("train", "sentences"):
        pyarrow.csv.write_csv(places[0][name], tmp_path / name, pyarrow.csv.WriteOptions(include_header=False))
    command = ["extract", "sentences", "--train", "train", "--out", "out", "--epochs", 5, "--json"]
    assert "no column for the head" in graphs.cli(*command, cwd=tmp_path).stderr
    done = graphs.cli(*command, "--columns", "head=1,relation=2,tail=3,sentence=4", cwd=tmp_path)
    expected = kgdist.extract(out=tmp_path / "api", **places[0] | {"run": None})
    assert json.loads(done.stdout)["best"] == expected["best"]


def test_unlabelled_sentences_need_a_graph(places, tmp_path):
    with pytest.raises(KgdistError, match="no relation column"):
        kgdist.extract(places[0]["sentences"], train=places[0]["train"].drop_columns("relation"), out=tmp_path)


def test_features_know_where_the_entities_stand():
    found = features(Mention("q1", "York", "In New_York, far from york.", head_name="New York"))
    assert {"first <head>", "phrase <head> , far from", "before <head> in", "after <tail> ."} <= set(found)


def test_sm2r_is_its_formula_and_keeps_to_the_unit_ball():
    rng, mentions = np.random.default_rng(0), [["a", "b"], ["b", "c"], ["c"]] * 30
    model = Sm2r(mentions, 3, rng)
    model.fit(mentions, np.arange(90) % 3, 100, rng)
    phi = np.array([[1, 1, 0], [0, 1, 1], [0, 0, 1]])
    scores = model.scores([["a", "b"], ["b", "c"], ["c", "unseen"]])
    np.testing.assert_allclose(scores, phi @ model.words.numpy() @ model.relations.numpy().T, atol=1e-5)
    assert scores.argmax(axis=1).tolist() == [0, 1, 2]
    assert max(model.words.norm(dim=1).max(), model.relations.norm(dim=1).max()) <= 1 + 1e-5


def test_the_bonus_and_the_curve_by_hand():
    graph = np.array([[3.0, 2, 1], [3, 2, 1]])
    assert with_top_bonus(np.array([0.5, 0.5]), graph, np.array([1, 2]), top=2).tolist() == [1.5, 0.5]
    precision, recall = precision_recall(np.array([1, 3, 2]), np.array([True, True, False]), all_true=4)
    assert (precision.tolist(), recall.tolist()) == ([1, 1 / 2, 2 / 3], [1 / 4, 1 / 4, 2 / 4])
    assert average_precision(precision, recall) == pytest.approx((1 + 2 / 3) / 4)
