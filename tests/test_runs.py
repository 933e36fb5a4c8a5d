"""Leases, checkpoints within an epoch, secrets, and runs of older formats."""

import shutil
import threading
import time
from pathlib import Path

import graphs
import pytest

import kgdist
from kgdist import KgdistError
from kgdist.storage import Folder, lease
from kgdist.training.progress import Progress

OLD = Path(__file__).with_name("formats")


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 1)


def test_a_held_run_is_refused_until_it_is_released(quick_leases, grid, tmp_path):
    with lease.hold(Folder(tmp_path)), pytest.raises(KgdistError, match="Another job is writing"):
        kgdist.train(data=grid, out=tmp_path, epochs=1)
    assert len(kgdist.train(data=grid, out=tmp_path, epochs=1)["history"]) == 1


def test_a_silent_holder_is_replaced_and_may_write_no_more(quick_leases, tmp_path):
    frozen = lease._take(Folder(tmp_path))
    frozen.check()
    with lease.hold(Folder(tmp_path)), pytest.raises(KgdistError, match="taken over"):
        frozen.check()


def test_of_many_contenders_one_wins(quick_leases, tmp_path):
    holders, start = [], threading.Barrier(6)

    def contend():
        start.wait()
        try:
            with lease.hold(Folder(tmp_path)):
                holders.append(1)
                time.sleep(1.5)
        except KgdistError:
            pass

    threads = [threading.Thread(target=contend) for _ in range(6)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(holders) == 1


def train_until(spans, monkeypatch, **options):
    left = iter(range(spans))

    def advance(*_):
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Progress, "advance", advance)
        kgdist.train(**options)


@pytest.mark.parametrize("model", ["transg", "ctransr"])
def test_a_run_stopped_within_its_epochs_ends_in_the_same_bits(model, grid, tmp_path, monkeypatch):
    settings = {"batch_size": 20, "merge_steps": 2, "if_used.model.pretrain_epochs": 1, "memory.entities_mb": 0.008}
    options = {"data": grid, "model": model, "dim": 8 if model == "ctransr" else 16, "epochs": 4}
    whole = kgdist.train(out=tmp_path / "whole", settings=settings, **options)
    options |= {"out": tmp_path / "pieces", "settings": settings | {"checkpoint.minutes": 0}}
    for spans in (12, 25, 17, 13):
        train_until(spans, monkeypatch, **options)
    assert any("-part-" in path.name for path in (tmp_path / "pieces/checkpoints").iterdir())
    pieces = kgdist.train(**options)
    assert graphs.checkpoint_bytes(tmp_path / "pieces") == graphs.checkpoint_bytes(tmp_path / "whole")
    assert [(e["loss"], e["queries"]) for e in pieces["history"]] == [
        (e["loss"], e["queries"]) for e in whole["history"]
    ]


def test_an_epoch_under_way_goes_on_under_another_schedule(grid, tmp_path, monkeypatch):
    options, settings = {"data": grid, "out": tmp_path, "epochs": 2}, {"batch_size": 20, "merge_steps": 2}
    train_until(10, monkeypatch, settings=settings | {"checkpoint.minutes": 0}, **options)
    history = kgdist.train(settings=settings | {"memory.entities_mb": 0.03}, **options)["history"]
    assert [epoch["queries"] for epoch in history] == [2 * len(graphs.stored_ids(grid, "train"))] * 2


def test_damage_falls_back_to_the_checkpoint_before_and_deletes_nothing_otherwise(grid, tmp_path):
    kgdist.train(data=grid, out=tmp_path, epochs=3)
    expected, files = graphs.checkpoint_bytes(tmp_path), sorted(tmp_path.glob("checkpoints/*/relations.safetensors"))
    files[-1].write_bytes(b"")
    kgdist.train(data=grid, out=tmp_path, epochs=3)
    assert graphs.checkpoint_bytes(tmp_path) == expected
    for file in files:
        file.write_bytes(b"")
    with pytest.raises(KgdistError, match="No other checkpoint is whole"):
        kgdist.train(data=grid, out=tmp_path, epochs=4)
    assert all(file.exists() for file in files)


def test_a_password_in_an_address_is_neither_shown_nor_stored(grid, tmp_path):
    address = "memory://user:hunter2@host/data"
    kgdist.import_triples(graphs.table(graphs.grid(3)), out=address)
    kgdist.train(data=address, out=tmp_path, epochs=1)
    assert "hunter2" not in (tmp_path / "run.json").read_text()
    for missing in (address + "/none", "memory://host/none?token=hunter2"):
        with pytest.raises(KgdistError, match="does not exist") as error:
            kgdist.evaluate(missing)
        assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("model", ["transg", "rotate", "transh"])
def test_the_first_formats_open_and_train_on(model, tmp_path):
    """The files were written by version 0.1.0, which gave that MRR."""
    run, data = shutil.copytree(OLD / "1" / model, tmp_path / "run"), OLD / "1/data"
    expected = graphs.history(run)[-1]["valid"]["mrr"]
    assert kgdist.evaluate(run, data=data, split="valid")["filtered"]["mrr"] == pytest.approx(expected)
    assert len(kgdist.predict(run, head="0,0", relation="east", top=3)) == 3
    assert kgdist.export(run, out=tmp_path / "export")["entities"] == 9
    assert len(kgdist.components(run, data=data)) == 6
    assert len(kgdist.train(data=data, out=run, model=model, dim=4, epochs=3)["history"]) == 3
    again = graphs.import_splits(graphs.split(graphs.grid(3), 4), tmp_path / "again", partitions=2)
    assert len(kgdist.train(data=again, out=run, model=model, dim=4, epochs=4)["history"]) == 4


def test_the_second_formats_open_and_go_on_within_an_epoch(tmp_path):
    """The files were written by version 0.2.0, with weights and types, and it was stopped in epoch 3."""
    run, data = shutil.copytree(OLD / "2/transg", tmp_path / "run"), OLD / "2/data"
    assert kgdist.evaluate(run, data=data, split="valid")["filtered"]["mrr"] == pytest.approx(0.6875)
    assert kgdist.predict(run, head="0,0", relation="east", top=1, of_type="row1")[0]["name"].endswith(",1")
    settings = {"batch_size": 8, "merge_steps": 1}
    history = kgdist.train(data=data, out=run, dim=4, epochs=3, settings=settings)["history"]
    assert [epoch["queries"] for epoch in history] == [2 * len(graphs.stored_ids(data, "train"))] * 3


def test_a_folder_of_the_user_named_dataset_is_no_part_of_a_run(grid, tmp_path):
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/notes.txt").write_text("mine")
    with pytest.raises(KgdistError, match="holds other files"):
        kgdist.train(data=grid, out=tmp_path, epochs=1)


def test_a_frozen_run_of_the_second_format_stays_frozen(tmp_path):
    """Version 0.3.0 wrote it, and marked frozen rows by the sign of their accumulators."""
    run = shutil.copytree(OLD / "2/frozen", tmp_path / "run")
    before = graphs.parameters(run)
    assert kgdist.evaluate(run, data=OLD / "2/data", split="valid")["filtered"] == pytest.approx(
        graphs.history(run)[-1]["valid"]
    )
    kgdist.train(data=OLD / "2/data", out=run, epochs=3)
    for old, new in zip(before, graphs.parameters(run), strict=True):
        is_frozen = (old["vector_adagrad"] < 0).reshape(len(old["vector"]), -1).any(axis=1)
        assert 0 < is_frozen.sum() < len(is_frozen)
        assert (old["vector"] == new["vector"]).reshape(len(is_frozen), -1).all(axis=1).tolist() == is_frozen.tolist()
