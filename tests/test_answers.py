"""Probabilities, names, candidates, tables, evidence and the torch module."""

import csv
import shutil

import graphs
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import kgdist
from kgdist import KgdistError
from kgdist.inference import calibration

SPLITS = graphs.split(graphs.grid(12), 100)
LABELS = sorted({label for triple in SPLITS["train"] for label in triple[::2]})
NAMES = {label: f"Cell {label}" for label in LABELS} | {"1,1": "Twin", "2,2": "Twin", "3,3": "=1+1", "4,4": "0,0"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    data = graphs.import_splits(SPLITS, folder / "data", names=list(NAMES.items()))
    kgdist.train(data=data, out=folder / "run", dim=8, epochs=10)
    return folder / "run"


@pytest.fixture(scope="module")
def predictor(run):
    return kgdist.Predictor(run)


def test_calibration_recovers_the_chances_that_made_the_answers():
    rng, count = np.random.default_rng(0), 3000
    scores, groups = rng.normal(size=(count, 400)) * rng.uniform(0.5, 2, (count, 1)), np.arange(count) % 2
    logits = scores * np.array([3.0, 1.5])[groups, None]
    truth = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    answers = (logits + rng.gumbel(size=scores.shape)).argmax(axis=1)
    is_answer = np.arange(400) == answers[:, None]
    rivals, best = (-np.sort(-own)[:, : calibration.RIVALS] for own in (np.where(is_answer, -np.inf, scores), scores))
    fitted = calibration.fit(calibration.Examples(groups, rivals, scores[is_answer]), 2)
    assert fitted.sharpness == pytest.approx([3, 1.5], rel=0.07)
    assert fitted.probabilities(groups, best, best[:, :1])[:, 0] == pytest.approx(truth.max(axis=1), abs=0.06)


def test_probabilities_add_up_and_foretell_hits(predictor):
    train, held_out = set(SPLITS["train"]), {*SPLITS["valid"], *SPLITS["test"]}
    chances, hits = [], []
    for h, r, _ in SPLITS["test"]:
        answers = predictor.predict(head=h, relation=r, top=100)
        assert all(("known" in a) == ((h, r, a["entity"]) in train) for a in answers)
        assert all(a["probability"] == 0 for a in answers if "known" in a)
        assert 0.9 < sum(a["probability"] for a in answers) < 1 + 1e-6
        first = next(a for a in answers if "known" not in a)
        chances.append(first["probability"]), hits.append((h, r, first["entity"]) in held_out)
    assert np.mean(chances) == pytest.approx(np.mean(hits), abs=0.15)
    assert sum(a["probability"] for a in predictor.predict(head="0,0", tail="5,5")) == pytest.approx(1)


def test_a_run_without_valid_or_without_its_dataset_still_answers(tmp_path):
    for name, splits in {"no valid": {"train": SPLITS["train"]}, "moved": SPLITS}.items():
        kgdist.train(data=graphs.import_splits(splits, tmp_path / "data"), out=tmp_path / name, dim=4, epochs=1)
        shutil.rmtree(tmp_path / "data") if name == "moved" else None
        assert kgdist.predict(tmp_path / name, head="0,0", relation="east")[0]["probability"] is None
        shutil.rmtree(tmp_path / "data", ignore_errors=True)


def test_a_stored_calibration_is_that_of_the_runs_epoch(run, tmp_path):
    question, copy = {"head": "5,5", "relation": "east", "exclude_known": True}, shutil.copytree(run, tmp_path / "run")
    first = kgdist.predict(copy, **question)
    assert kgdist.predict(copy, **question) == first
    kgdist.paths(copy)
    second = kgdist.predict(copy, **question)
    (copy / "calibration.json").write_text("damaged")
    assert kgdist.predict(copy, **question) == second != first


def test_a_unique_name_serves_as_a_label(predictor):
    assert predictor.predict(head="Cell 5,5", relation="east") == predictor.predict(head="5,5", relation="east")
    assert predictor.neighbors("0,0") == predictor.neighbors("Cell 0,0") != predictor.neighbors("4,4")
    with pytest.raises(KgdistError, match=r"2 entities have the name 'Twin'.*('1,1', '2,2'|'2,2', '1,1')"):
        predictor.predict(head="Twin", relation="east")


@pytest.mark.parametrize(
    ("name", "text"), [("c.txt", "7,7\nCell 0,1\n\nnowhere\n"), ("c.csv", 'note,id\nx,"7,7"\ny,"0,1"\n'), ("", "")]
)
def test_candidates_limit_the_answers_and_leave_their_figures(name, text, predictor, tmp_path):
    if name:
        (tmp_path / name).write_text(text)
    found = predictor.predict(head="5,5", relation="east", candidates=tmp_path / name if name else ["7,7", "0,1"])
    everything = predictor.predict(head="5,5", relation="east", top=1000)
    expected = {a["entity"]: a["probability"] for a in everything if a["entity"] in ("7,7", "0,1")}
    assert {answer["entity"]: answer["probability"] for answer in found} == pytest.approx(expected, rel=1e-4)


def test_a_batch_keeps_its_other_rows_and_is_written_as_a_table(run, predictor, tmp_path):
    queries = [("5,5", "east", "?"), ("nowhere", "east", "?"), ("?", "north", "3,4")]
    for name in ("a.parquet", "a.csv"):
        found = kgdist.predict(run, queries=queries, top=144, out=tmp_path / name)
    assert found[1] == {
        "head": "nowhere",
        "relation": "east",
        "tail": None,
        "answers": [],
        "error": "Unknown entity 'nowhere'.",
    }
    rows = pq.read_table(tmp_path / "a.parquet").to_pylist()
    assert [(row["rank"], row["label"], row["probability"]) for row in rows if row["tail"]] == [
        (rank, answer["entity"], answer["probability"]) for rank, answer in enumerate(found[2]["answers"], 1)
    ]
    texts = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert len(texts) == len(rows) == 2 * 143 + 1
    assert {row["name"] for row in texts if row["label"] == "3,3"} == {"'=1+1"}
    with pytest.raises(KgdistError, match="exists"):
        kgdist.predict(run, queries=queries, out=tmp_path / "a.csv")


def test_a_relation_alone_gives_its_likeliest_new_triples(predictor):
    heads = {h for h, r, _ in SPLITS["train"] if r == "east"}
    chances = (a["probability"] for h in heads for a in predictor.predict(head=h, relation="east", exclude_known=True))
    found = predictor.predict(relation="east", top=5)
    assert [triple["probability"] for triple in found] == pytest.approx(sorted(chances)[::-1][:5], rel=1e-3)
    assert not {(t["head"], "east", t["tail"]) for t in found} & {triple for own in SPLITS.values() for triple in own}


@pytest.mark.parametrize("has_paths", [False, True])
def test_an_explanation_is_made_of_training_triples_that_join_the_ends(has_paths, run, tmp_path):
    if has_paths:
        kgdist.paths(run := shutil.copytree(run, tmp_path / "run"))
    predictor, train, supported = kgdist.Predictor(run), set(SPLITS["train"]), 0
    for h, r, t in SPLITS["test"][:15] + SPLITS["train"][:5]:
        found = predictor.explain(head=h, relation=r, tail=t)
        [answer] = predictor.predict(head=h, relation=r, candidates=[t])
        assert (found["score"], found["probability"]) == pytest.approx(
            (answer["score"], answer["probability"]), abs=1e-4
        )
        for path in found["paths"]:
            here = h
            for a, step, b in path["triples"]:
                assert (a, step, b) in train - {(h, r, t)}
                here = {a: b, b: a}[here]
            assert here == t
            assert 0 < path["weight"] <= 1
        assert all(tuple(own["triple"]) in train - {(h, r, t)} for own in found["similar"])
        assert found["names"][h] == NAMES[h]
        assert found["component"]["examples"]
        supported += bool(found["paths"])
    assert supported > 15


@pytest.mark.parametrize("model", ["transg", "ctransr", "complex", "sme"])
def test_the_torch_module_scores_as_the_run_and_learns(model, grid, tmp_path):
    kgdist.train(data=grid, out=tmp_path, model=model, dim=8, epochs=2, settings={"if_used.model.pretrain_epochs": 1})
    module, triples = kgdist.RunModule(tmp_path), graphs.stored_triples(grid, "test")
    ids = torch.tensor([(module.entity_ids[h], module.relation_ids[r], module.entity_ids[t]) for h, r, t in triples]).T
    scores = module(*ids)
    assert scores.tolist() == pytest.approx([row["score"] for row in kgdist.score(tmp_path, triples)], abs=1e-4)
    assert module(ids[0, :3, None], ids[1, :3, None], ids[2]).shape == (3, len(triples))
    scores.sum().neg().backward()
    torch.optim.SGD(module.parameters(), lr=1e-3).step()
    assert module.double()(*ids).sum() > scores.sum()
