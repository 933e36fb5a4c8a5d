"""kgdist replaces only what it provably wrote, and an output appears whole or not at all."""

import csv
import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import graphs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kgdist
from kgdist import KgdistError
from kgdist.importing import importer
from kgdist.storage import Folder, lease
from kgdist.storage.outputs import OutputFolder

TRIPLES = graphs.table(graphs.grid(6))
SENTENCES = pa.table(
    {"head": ["=1+17", "b"] * 20, "relation": ["r", "NA"] * 20, "tail": ["@c", "d"] * 20}
    | {"sentence": ["+ it joins them", "nothing"] * 20}
)


@pytest.fixture(scope="module")
def run(grid, tmp_path_factory):
    kgdist.train(data=grid, out=(folder := tmp_path_factory.mktemp("run")), dim=4, epochs=1)
    return folder


@pytest.fixture(params=["import", "split", "export", "extract"])
def command(request, run):
    """A function of `out`, and a file that it writes."""
    return {
        "import": (lambda out: kgdist.import_triples(TRIPLES, out=out), "entities.parquet"),
        "split": (lambda out: kgdist.split(TRIPLES, out=out), "test.parquet"),
        "export": (lambda out: kgdist.export(run, out=out), "entities.parquet"),
        "extract": (lambda out: kgdist.extract(SENTENCES, train=SENTENCES, out=out, epochs=2), "facts.csv"),
    }[request.param]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(write, folder, message="holds other files|not kgdist's"):
    before = contents(folder)
    with pytest.raises(KgdistError, match=message):
        write(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("mark", ["INCOMPLETE", "model.json", "model.json.partial", "dataset.json", "run.json", None])
def test_a_users_files_are_never_taken_for_ours(command, mark, tmp_path):
    write, name = command
    for own in filter(None, (name, mark)):
        (tmp_path / own).write_text('{"format": 1, "formula": "mine"}')
    assert_refused(write, tmp_path)


@pytest.mark.parametrize("name", ["run.json", "locks/1", "dataset/INCOMPLETE", "checkpoints/a"])
def test_train_takes_no_users_folder_for_a_run(name, grid, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"format": 1}')
    assert_refused(lambda out: kgdist.train(data=grid, out=out, epochs=1), tmp_path)


def test_a_command_can_be_repeated_beside_hidden_files(command, tmp_path):
    (tmp_path / ".DS_Store").write_text("hidden")
    command[0](tmp_path)
    first = contents(tmp_path)
    command[0](tmp_path)
    assert contents(tmp_path) == first
    assert (tmp_path / ".DS_Store").exists()


@pytest.mark.parametrize("command", ["split", "export", "extract"], indirect=True)
@pytest.mark.parametrize("change", ["edited", "linked"])
def test_an_output_that_its_user_has_changed_stays(command, change, tmp_path):
    write, name = command
    write(tmp_path / "out")
    if change == "edited":
        (tmp_path / "out" / name).write_bytes((tmp_path / "out" / name).read_bytes() + b"\n")
    else:
        (tmp_path / "out" / name).symlink_to(shutil.move(tmp_path / "out" / name, tmp_path))
    assert_refused(write, tmp_path / "out")


def test_no_command_replaces_anothers_output_or_its_own_input(run, tmp_path):
    kgdist.split(TRIPLES, out=tmp_path / "parts")
    assert_refused(lambda out: kgdist.export(run, out=out), tmp_path / "parts")
    assert_refused(lambda out: kgdist.split(out / "train.parquet", out=out), tmp_path / "parts", "holds the input")
    kgdist.extract(SENTENCES, train=SENTENCES, out=tmp_path / "x")
    assert_refused(lambda out: kgdist.extract(out / "facts.csv", train=SENTENCES, out=out), tmp_path / "x", "the input")


def test_an_export_of_a_release_without_receipts_is_replaced(run, tmp_path):
    kgdist.export(run, out=tmp_path)
    shutil.rmtree(tmp_path / ".kgdist")
    kgdist.export(run, out=tmp_path)
    assert json.loads((tmp_path / ".kgdist/receipt.json").read_text())["command"] == "export"


def test_an_interrupted_command_leaves_what_was_there_and_can_be_repeated(command, tmp_path, monkeypatch):
    write, create = command[0], OutputFolder.create

    def interrupted(self, name):
        if self._written:
            raise KeyboardInterrupt
        return create(self, name)

    for _ in range(2):
        before = contents(tmp_path)
        if "dataset.json" not in map(str, (path.name for path in before)):
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(OutputFolder, "create", interrupted)
                write(tmp_path / "out")
        assert contents(tmp_path) == before
        write(tmp_path / "out")


def test_ctrl_c_while_files_are_moved_into_place_lets_that_finish(tmp_path, monkeypatch):
    move = Folder.move

    def interrupted(self, name, new_name):
        if new_name == "test.parquet":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        move(self, name, new_name)

    monkeypatch.setattr(Folder, "move", interrupted)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        kgdist.split(TRIPLES, out=tmp_path)
    signal.signal(signal.SIGINT, usual)
    assert pq.read_table(tmp_path).num_rows == len(TRIPLES)


def test_an_import_that_is_killed_while_it_moves_files_is_no_dataset_and_can_be_repeated(tmp_path):
    (source := tmp_path / "in.tsv").write_text(graphs.tsv(graphs.grid(6)))
    script = f"""
import os, kgdist, kgdist.storage as storage
move = storage.Folder.move
storage.Folder.move = lambda self, old, new: os._exit(9) if new == "dataset.json" else move(self, old, new)
kgdist.import_triples("{source}", out="{tmp_path}/data", partitions=9)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    with pytest.raises(KgdistError, match="did not finish"):
        kgdist.plan(data=tmp_path / "data")
    kgdist.import_triples(source, out=tmp_path / "data", partitions=2)
    assert graphs.stored_triples(tmp_path / "data") == sorted(graphs.grid(6))


def test_of_two_imports_into_one_folder_one_succeeds(tmp_path, monkeypatch):
    both, summarise = threading.Barrier(2), importer._summarise
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(importer, "_summarise", lambda *arguments: (both.wait(), summarise(*arguments))[1])
    with ThreadPoolExecutor(2) as pool:
        jobs = {n: pool.submit(kgdist.import_triples, graphs.table(graphs.grid(n)), out=tmp_path) for n in (4, 5)}
    (winner,) = (size for size, job in jobs.items() if not isinstance(job.exception(), KgdistError))
    assert graphs.stored_triples(tmp_path) == sorted(graphs.grid(winner))


def test_a_report_replaces_only_an_unchanged_report(run, tmp_path):
    page, link = tmp_path / "index.html", tmp_path / "link.html"
    for _ in range(2):
        kgdist.report(run, out=page)
    link.symlink_to(page)
    assert_refused(lambda _: kgdist.report(run, out=link), tmp_path, "is a link")
    for text in (page.read_text().replace("Quality", "My notes"), "<p>My site"):
        page.write_text(text)
        assert_refused(lambda _: kgdist.report(run, out=page), tmp_path, "did not write")


def test_a_resume_leaves_what_a_user_put_among_the_checkpoints(grid, tmp_path):
    kgdist.train(data=grid, out=tmp_path, dim=4, epochs=2)
    last, checkpoints = graphs.checkpoint_folder(tmp_path), tmp_path / "checkpoints"
    copies = [shutil.copytree(last, checkpoints / name) for name in ("keep", "transg-00002 copy", "transg-00077")]
    for path in (checkpoints / ".DS_Store", checkpoints / "notes.txt", last / "notes.txt"):
        path.write_text("mine")
    expected = contents(copies[0])
    assert len(kgdist.train(data=grid, out=tmp_path, epochs=7)["history"]) == 7
    assert all(contents(copy) == expected for copy in copies)
    assert [path.name for path in last.iterdir()] == ["notes.txt"]
    assert (checkpoints / ".DS_Store").exists()


def test_a_spreadsheet_runs_no_label_and_programs_get_them_exactly(tmp_path):
    kgdist.extract(SENTENCES, train=SENTENCES, out=tmp_path)
    with (tmp_path / "facts.csv").open() as file:
        (fact,) = csv.DictReader(file)
    assert [fact[key] for key in ("head", "tail", "sentence")] == ["'=1+17", "'@c", "'+ it joins them"]
    assert pq.read_table(tmp_path / "facts.parquet")["head"].to_pylist() == ["=1+17"]


def test_a_reader_outlives_the_pruning_of_its_checkpoint(grid, tmp_path, monkeypatch):
    monkeypatch.setattr("kgdist.scoring.trained_model.MOST_KEPT_BYTES", 0)
    kgdist.train(data=grid, out=tmp_path, dim=4, epochs=1)
    with lease.hold(Folder(tmp_path)):  # as a job that trains it would
        model = kgdist.Predictor(tmp_path)
    before = model.predict(head="1,1", relation="east")
    kgdist.train(data=grid, out=tmp_path, epochs=7)
    assert not (tmp_path / "checkpoints/transg-00001").exists()
    assert model.predict(head="1,1", relation="east") == before


@pytest.mark.slow
def test_evaluate_during_training_never_fails(grid, tmp_path, request):
    from hosts import Job, until

    options = "--epochs=1000000", "--set=validation.every=0", "--set=threads=1"
    job = Job("kgdist", "train", f"--data={grid}", f"--out={tmp_path}", *options)
    request.addfinalizer(job.kill)
    until((tmp_path / "metrics.jsonl").exists)
    until(lambda: graphs.history(tmp_path))
    epochs = {kgdist.evaluate(tmp_path)["epoch"] for _ in range(40)}
    job.process.terminate()
    assert (job.wait(30), "Traceback" in job.log) == (143, False)
    assert len(epochs) > 10


def test_a_checkpoint_that_is_finished_while_it_is_opened_is_no_damage(grid, tmp_path, monkeypatch):
    from kgdist.runs.run import Run
    from kgdist.storage import Folder

    kgdist.train(data=grid, out=tmp_path, epochs=2)
    manifest, read = graphs.checkpoint_folder(tmp_path) / "checkpoint.json", Folder.read
    hidden = manifest.rename(tmp_path / "hidden")

    def read_and_then_finish(folder, name):
        try:
            return read(folder, name)
        finally:
            if folder.root == str(manifest.parent) and hidden.exists():
                hidden.rename(manifest)

    monkeypatch.setattr(Folder, "read", read_and_then_finish)
    assert Run(tmp_path).summary()["best"]["epoch"] == 1
