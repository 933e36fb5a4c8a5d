"""Figures and answers say what they are: leaks are told, and nothing is answered that was not learned."""

import json
import shutil

import graphs
import pyarrow as pa
import pytest
from test_runs import train_until

import kgdist
from kgdist import KgdistError
from kgdist.config import Config

SPLITS = graphs.split(graphs.grid(8), 20)
QUICK = {"dim": 8, "epochs": 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    strangers = [("0,0", "east", "new"), ("0,0", "novel", "1,0")]
    graphs.import_splits(SPLITS | {"test": SPLITS["test"] + strangers}, folder / "data")
    kgdist.train(data=folder / "data", out=folder / "run", **QUICK)
    return folder / "run"


def write_files(folder, files):
    for name, triples in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(graphs.tsv(triples))
    return folder


@pytest.mark.parametrize("source", ["parts", "parts/*.parquet"])
def test_what_split_wrote_is_trained_as_splits(source, tmp_path):
    counts = kgdist.split(graphs.table(graphs.grid(8)), out=tmp_path / "parts")["triples"]
    result = kgdist.train(data=tmp_path / source, out=tmp_path / "run", **QUICK)
    assert (result["history"][0]["queries"], result["trained_on"]) == (2 * counts["train"], {"valid": 0, "test": 0})
    assert kgdist.evaluate(tmp_path / "run")["triples"] == counts["test"]


@pytest.mark.parametrize(
    "names",
    [
        ("Train.txt", "dev.txt", "TEST.txt"),
        ("train/part-0", "validation/part-0", "test/part-0"),
        ("test_graph_train.tsv", "test_graph_val.tsv", "test_graph_testing.tsv"),
        ("test_graph_train.tsv", "test_graph_val.tsv", "test_graph_test.tsv"),
        ("split=train/0.tsv", "split=valid/0.tsv", "split=test/0.tsv"),
    ],
)
def test_a_folder_of_splits_under_other_names(names, tmp_path):
    folder = write_files(tmp_path / "in", dict(zip(names, map(SPLITS.get, ("train", "valid", "test")), strict=True)))
    kgdist.import_triples(folder, out=tmp_path / "data")
    assert all(graphs.stored_triples(tmp_path / "data", name) == sorted(own) for name, own in SPLITS.items())


def test_a_folder_whose_splits_are_unclear_is_refused(tmp_path):
    folder = write_files(tmp_path / "a", {"edges.tsv": SPLITS["train"], "test.tsv": SPLITS["test"]})
    with pytest.raises(KgdistError, match=r"not clear which split .*edges\.tsv"):
        kgdist.import_triples(folder, out=tmp_path / "data")
    folder = write_files(tmp_path / "b", {f"{name}.tsv": triples for name, triples in SPLITS.items()})
    for sources in ({"train": folder / "train.tsv", "test": folder}, {"train": folder, "test": folder / "test.tsv"}):
        with pytest.raises(KgdistError, match="several splits"):
            kgdist.import_triples(**sources, out=tmp_path / "data")


def test_ranked_triples_that_were_trained_on_are_told(tmp_path, caplog):
    data = graphs.import_splits(SPLITS | {"train": SPLITS["train"] + SPLITS["test"][:7]}, tmp_path / "data")
    assert kgdist.train(data=data, out=tmp_path / "run", **QUICK)["trained_on"] == {"valid": 0, "test": 7}
    assert "7 of the 20 test triples were trained on" in caplog.text
    assert kgdist.evaluate(tmp_path / "run")["trained_on"] == kgdist.classify(tmp_path / "run")["trained_on"] == 7
    kgdist.report(tmp_path / "run", out=tmp_path / "page.html")
    assert "7 of the 20 test triples were trained on" in (tmp_path / "page.html").read_text()


def test_another_datasets_test_may_have_been_trained_on(run, tmp_path):
    other = graphs.import_splits({"train": SPLITS["valid"], "test": SPLITS["train"][:9] + SPLITS["test"]}, tmp_path)
    assert kgdist.evaluate(run, data=other)["trained_on"] == 9


def test_a_warm_start_remembers_what_all_its_older_runs_were_trained_on(run, tmp_path):
    week = {"train": SPLITS["train"][12:], "test": SPLITS["train"][:12] + SPLITS["test"]}
    data = graphs.import_splits(week, tmp_path / "data", partitions=3)
    for older, name in ((run, "second"), (tmp_path / "second", "third")):
        assert kgdist.train(data=data, out=tmp_path / name, init_from=older, epochs=1)["trained_on"] == {"test": 12}
    shutil.rmtree(tmp_path / "second")
    assert kgdist.evaluate(tmp_path / "third")["trained_on"] == 12


def test_a_warm_start_without_the_older_dataset_says_that_it_cannot_tell(tmp_path):
    kgdist.train(data=graphs.import_splits(SPLITS, tmp_path / "old"), out=tmp_path / "a", **QUICK)
    shutil.rmtree(tmp_path / "old")
    data = graphs.import_splits(SPLITS | {"train": SPLITS["train"][1:]}, tmp_path / "new")
    kgdist.train(data=data, out=tmp_path / "b", init_from=tmp_path / "a", epochs=1)
    assert "It is not known whether" in kgdist.evaluate(tmp_path / "b")["warnings"][0]


def test_losing_most_of_a_run_needs_the_users_word(run, tmp_path):
    options = {"data": graphs.import_splits({"train": graphs.grid(3)}, tmp_path / "data"), "out": tmp_path / "run"}
    with pytest.raises(KgdistError, match=r"lacks 55 of the 64 entities.*warm\.allow_drop"):
        kgdist.train(init_from=run, **options)
    assert not (tmp_path / "run").exists()
    result = kgdist.train(init_from=run, epochs=1, settings={"warm.allow_drop": True}, **options)
    assert result["warm_start"]["entities"] == {"kept": 9, "new": 0, "dropped": 55}


def test_a_warm_start_knows_which_vectors_were_learned(run, tmp_path):
    corner = [triple for triple in graphs.grid(8) if "7,7" in triple]
    week = {"train": [t for t in graphs.grid(8) if t not in corner] + [("0,0", "east", "new")], "test": corner}
    data, settings = graphs.import_splits(week, tmp_path / "data"), {"warm.freeze": True}
    result = kgdist.train(data=data, out=tmp_path / "run", init_from=run, epochs=1, settings=settings)
    assert result["warm_start"]["entities"] == {"kept": 64, "new": 1, "dropped": 0}
    assert kgdist.predict(tmp_path / "run", head="7,7", relation="west")


def test_the_questions_own_entity_answers_only_where_train_has_loops(tmp_path):
    triples = [*graphs.grid(4), ("0,0", "same", "0,0"), ("1,1", "same", "2,2")]
    kgdist.train(data=graphs.table(triples), out=tmp_path, **QUICK)
    model = kgdist.Predictor(tmp_path)
    for relation, count in (("beside", 15), ("same", 16)):
        for end in ("head", "tail"):
            answers = {answer["entity"] for answer in model.predict(relation=relation, top=99, **{end: "3,3"})}
            assert (len(answers), "3,3" in answers) == (count, relation == "same")


def test_a_run_trained_by_type_answers_with_the_relations_types_wherever_it_is(tmp_path):
    triples = [(f"gene{i}", "has", f"term{i % 5}") for i in range(30)] + [("gene1", "binds", "gene2")]
    labels = sorted({label for h, _, t in triples for label in (h, t)})
    entities = pa.table({"id": labels, "type": [label[:4] for label in labels]})
    data = graphs.import_splits({"train": triples}, tmp_path / "data", entities=entities)
    kgdist.train(data=data, out=tmp_path / "run", settings={"negatives.by_type": True}, **QUICK)
    shutil.rmtree(data)
    model = kgdist.Predictor(tmp_path / "run")
    assert [answer["type"] for answer in model.predict(head="gene3", relation="has")] == ["term"] * 5
    assert {answer["type"] for answer in model.predict(tail="term3", relation="has", top=99)} == {"gene"}


def test_another_dataset_adds_to_the_runs_own_facts(run, tmp_path):
    def answers(**options):
        return {a["entity"] for a in kgdist.predict(run, head="3,3", relation="beside", top=99, **options)}

    other = graphs.import_splits({"train": [("3,3", "beside", "7,7")]}, tmp_path / "other")
    assert answers() - answers(exclude_known=True, data=other) == {"2,3", "4,3", "7,7"}
    assert kgdist.components(run, data=other) == kgdist.components(run)
    assert kgdist.report(run, data=other, out=tmp_path / "page.html")["relations"] == 7

    strangers = graphs.import_splits({"train": [("a", "beside", "b")]}, tmp_path / "strangers")
    for call in (
        lambda: answers(exclude_known=True, data=strangers),
        lambda: kgdist.components(run, data=strangers),
        lambda: kgdist.report(run, data=strangers, out=tmp_path / "page.html"),
    ):
        with pytest.raises(KgdistError, match="no entity in common"):
            call()


def test_what_train_lacks_is_no_question_and_no_answer(run):
    model = kgdist.Predictor(run)
    for call in (
        lambda: model.predict(head="new", relation="east"),
        lambda: model.predict(head="0,0", relation="novel"),
        lambda: model.score(graphs.table([("0,0", "east", "new")])),
        lambda: model.neighbors("new"),
    ):
        with pytest.raises(KgdistError, match="is in no training triple"):
            call()
    for answers in (model.predict(head="0,0", relation="east", top=99), model.neighbors("0,0", top=99)):
        assert len(answers) == 63
    assert len(model.predict(head="0,0", tail="1,0", top=99)) == 6
    result = kgdist.evaluate(run)
    assert (result["with_unseen_entity"], result["with_unseen_relation"], result["candidates"]) == (1, 1, 65)


def assert_not_served(run, message):
    for call in (kgdist.Predictor, kgdist.components, lambda run: kgdist.export(run, out=run.parent / "export")):
        with pytest.raises(KgdistError, match=message):
            call(run)


def test_a_run_stopped_in_an_earlier_stage_is_not_served(grid, tmp_path, monkeypatch):
    options = {
        "data": grid,
        "out": tmp_path / "run",
        "model": "transr",
        "settings": {"if_used.model.pretrain_epochs": 9},
    }
    train_until(5, monkeypatch, **options, **QUICK)
    assert_not_served(tmp_path / "run", "stage transe, and no epoch of transr")
    assert "is not finished" in kgdist.evaluate(tmp_path / "run")["warnings"][0]
    kgdist.train(data=grid, out=tmp_path / "run")
    assert kgdist.evaluate(tmp_path / "run")["warnings"] == []


def test_a_diverged_run_is_served_only_once_its_user_accepts_it(grid, tmp_path):
    settings = {"optimizer": {"name": "sgd", "learning_rate": 0.5}}
    with pytest.raises(KgdistError, match="diverged in epoch"):
        kgdist.train(data=grid, out=tmp_path / "run", model="distmult", settings=settings | {"validation.every": 0})
    done = len(graphs.history(tmp_path / "run"))
    assert_not_served(tmp_path / "run", f"diverged after epoch {done}.*--epochs {done}")
    kgdist.train(data=grid, out=tmp_path / "run", epochs=done)
    assert kgdist.export(tmp_path / "run", out=tmp_path / "export")["epoch"] == done


def test_a_resume_without_validation_keeps_the_best_epoch(tmp_path):
    options = {"data": graphs.import_splits(graphs.split(graphs.at_random(500, 60, 2)), tmp_path / "data"), "dim": 8}
    best = kgdist.train(out=tmp_path / "run", epochs=6, settings={"validation.every": 1}, **options)["best"]
    result = kgdist.train(out=tmp_path / "run", epochs=12, settings={"validation.every": 0}, **options)
    assert (result["best"], len(result["history"])) == (best, 12)
    assert kgdist.evaluate(tmp_path / "run", split="valid")["filtered"] == best["valid"]


def test_a_resume_starts_from_the_stored_settings(grid, tmp_path):
    settings = {"loss": "margin", "batch_size": 77}
    kgdist.train(data=grid, out=tmp_path / "whole", model="transe", dim=6, epochs=3, settings=settings)
    kgdist.train(data=grid, out=tmp_path / "parts", model="transe", dim=6, epochs=1, settings=settings)
    kgdist.train(data=grid, out=tmp_path / "parts", epochs=3)
    assert graphs.checkpoint_bytes(tmp_path / "parts") == graphs.checkpoint_bytes(tmp_path / "whole")
    assert json.loads((tmp_path / "parts/run.json").read_text())["settings"]["batch_size"] == 77 != Config().batch_size
