"""Models, losses and optimisers from outside, as docs/extending.md shows them."""

import json
import logging
import re
import subprocess
import sys
from pathlib import Path

import graphs
import numpy as np
import pyarrow.parquet as pq
import pytest

import kgdist
from kgdist import KgdistError
from kgdist.kernels.autograd import step
from kgdist.losses import LOSSES
from kgdist.models import MODELS, configure
from kgdist.models.base import Model, Table, dot
from kgdist.models.transe import TransE
from kgdist.optimizers import OPTIMIZERS

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text()


def example(name):
    return next(code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if f"class {name}(" in code)


def defined(name):
    exec(example(name), scope := {"__name__": "example"})
    return scope[name]


@pytest.mark.slow
def test_the_example_model_trains_on_two_workers_and_serves_in_new_processes(grid, tmp_path):
    def run(command, *more):
        words = [Path(sys.executable).with_name("kgdist"), *command.split(), *more, "--json"]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "mymodel.py").write_text(example("PairRE") + "open('imported', 'w').close()\n")
    own = "--model=mymodel:PairRE"
    assert run(f"train --data {grid} --out run --workers 2 --set batch_size=100", own).returncode == 0
    assert json.loads(run("evaluate run", own).stdout)["filtered"]["hits_at_10"] > 0.7  # chance is 0.07
    assert len(json.loads(run("predict run --head 3,3 --relation east", own).stdout)) == 10
    assert "a_r" in json.loads(run("export run --out vectors", own).stdout)["formula"]
    assert "head_scale" in pq.read_schema(tmp_path / "vectors/relations.parquet").names

    (tmp_path / "imported").unlink()
    assert "name it with --model mymodel:PairRE" in run("evaluate run").stderr
    assert not (tmp_path / "imported").exists()


def test_a_run_cannot_make_kgdist_import_anything(small_grid, tmp_path, monkeypatch):
    kgdist.train(data=small_grid, out=tmp_path / "run", dim=4, epochs=1)
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    manifest = json.loads((tmp_path / "run/run.json").read_text())
    manifest["model_class"] = manifest["settings"]["model.name"] = "trap:Model"
    (tmp_path / "run/run.json").write_text(json.dumps(manifest))
    for call in (
        kgdist.evaluate,
        kgdist.Predictor,
        lambda run: kgdist.train(data=small_grid, out=run),
        lambda run: kgdist.train(data=small_grid, out=tmp_path / "warm", init_from=run),
    ):
        with pytest.raises(KgdistError, match="which is not installed"):
            call(tmp_path / "run")


def test_an_entry_point_needs_no_option_afterwards(small_grid, tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(example("PairRE"))
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kgdist.models]\npaired = plugin:PairRE\n")
    monkeypatch.syspath_prepend(tmp_path)
    kgdist.train(data=small_grid, out=tmp_path / "run", model="paired", epochs=1)
    assert kgdist.evaluate(tmp_path / "run")["model"] == "paired"


class Bare(Model):
    """score = (h * r) . t, with bare tensors for tables and a setting of its own"""

    defaults = Model.defaults | {"model.gain": 1.0}

    def relation_tables(self, start):
        return {"vector": start.random(1, self.dim), "shared_bias": start.full(0, self.dim).new_zeros(1, self.dim)}

    def score(self, h, r, t):
        return self.config.gain * dot(h.vector * r.vector + r.shared_bias, t.vector)


def test_a_class_serves_every_command_and_may_have_settings_of_its_own(small_grid, tmp_path):
    run, own = tmp_path / "run", {"model": Bare}
    kgdist.train(data=small_grid, out=run, epochs=1, settings={"model.gain": "2"}, **own)
    kgdist.train(data=small_grid, out=run, epochs=2, **own)
    kgdist.train(data=small_grid, out=tmp_path / "warm", init_from=run, epochs=1, **own)
    assert kgdist.export(run, out=tmp_path / "export", **own)["settings"]["gain"] == 2.0
    assert graphs.parameters(run)[1]["shared_bias"].any()
    assert all([kgdist.classify(run, **own), kgdist.components(run, **own), kgdist.neighbors(run, "0,0", **own)])
    assert kgdist.report(run, out=tmp_path / "page.html", **own)["relations"] == 6
    with pytest.raises(KgdistError, match="and not 'transe'"):
        kgdist.evaluate(run, model="transe")
    with pytest.raises(KgdistError, match=r"model\.gain cannot be 'much'"):
        kgdist.plan(data=small_grid, settings={"model.gain": "much"}, **own)


def test_a_class_that_is_listed_in_models_goes_by_its_name(small_grid, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "bare", Bare)
    kgdist.train(data=small_grid, out=tmp_path, model="bare", epochs=1)
    assert kgdist.evaluate(tmp_path)["model"] == "bare"


@pytest.mark.parametrize(
    ("choice", "message"), [("nowhere:X", "Cannot load"), ("os:getcwd", "no subclass"), (Model, "must define score")]
)
def test_what_is_no_model_is_refused(choice, message, small_grid):
    with pytest.raises(KgdistError, match=message):
        kgdist.plan(data=small_grid, model=choice)


@pytest.mark.parametrize("base", [Bare, TransE])
def test_constrain_runs_for_every_table(base, small_grid, tmp_path):
    class Positive(base):
        def constrain(self, name, rows):
            return rows.clamp_min(0)

    kgdist.train(data=small_grid, out=tmp_path, model=Positive, dim=4, epochs=1)
    assert [tables["vector"].min() for tables in graphs.parameters(tmp_path)] == [0, 0]


def test_a_fused_models_penalty_and_score_count(small_grid, tmp_path):
    class Taxed(TransE):
        def penalty(self, h, r, t):
            return 100.0

    class Shifted(TransE):
        def score(self, h, r, t):
            return super().score(h, r, t) + 50

    settings = {"negatives.chunk_size": 1}  # no chunk is short, so all have as many negatives
    plain, taxed, _ = (
        kgdist.train(data=small_grid, out=tmp_path / kind.name, model=kind, epochs=1, settings=settings)["history"][0][
            "loss"
        ]
        for kind in (TransE, Taxed, Shifted)
    )
    assert taxed == pytest.approx(plain + 100, abs=0.5)
    assert kgdist.predict(tmp_path / "shifted", head="0,0", relation="east", model=Shifted)[0]["score"] > 40


def test_a_table_is_trained_as_it_is_declared_whatever_its_name(small_grid, tmp_path):
    class Declared(Model):
        def relation_tables(self, start):
            ones = start.full(1, self.dim)
            return {
                "matrix": Table(ones.clone()),
                "slow": Table(ones.clone(), rate="matrix"),
                "fixed": Table(ones, trained=False),
            }

        def score(self, h, r, t):
            return dot(h.vector * r.matrix * r.slow * r.fixed, t.vector)

    kgdist.train(data=small_grid, out=tmp_path, model=Declared, epochs=1, settings={"optimizer.matrix_scale": 0})
    relations = graphs.parameters(tmp_path)[1]
    assert [(relations[name] == 1).all() for name in ("matrix", "slow", "fixed")] == [False, True, True]


@pytest.mark.parametrize("model", ["transg", "sme"])
def test_the_example_loss_and_optimiser_train_and_resume(model, grid, tmp_path, monkeypatch):
    monkeypatch.setitem(LOSSES, "logistic", defined("Logistic"))
    monkeypatch.setitem(OPTIMIZERS, "momentum", defined("Momentum"))
    settings = {"loss": "logistic", "optimizer": "momentum", "negatives.count": 20, "batch_size": 100}
    for name, epochs in (("whole", 12), ("parts", 5), ("parts", 12)):
        result = kgdist.train(data=grid, out=tmp_path / name, model=model, dim=16, epochs=epochs, settings=settings)
    assert graphs.checkpoint_bytes(tmp_path / "parts") == graphs.checkpoint_bytes(tmp_path / "whole")
    assert result["history"][-1]["loss"] < 0.9 * result["history"][0]["loss"]
    assert graphs.parameters(tmp_path / "whole")[0]["vector_velocity"].shape == (144, 16)


@pytest.mark.parametrize(
    "settings",
    [
        {"model.name": "complex", "model.distance": "l1"},
        {"model.name": "transe", "model.max_components": 8},
        {"model.name": "transg", "optimizer.matrix_scale": 1},
        {"model.name": "transg", "loss.temperature": 2},
    ],
    ids=str,
)
def test_a_setting_that_is_not_used_is_refused_unless_it_says_if_used(settings):
    name, (key, value) = settings["model.name"], list(settings.items())[1]
    with pytest.raises(KgdistError, match=f"does not use the setting {key}"):
        configure(settings)
    assert configure({"model.name": name, f"if_used.{key}": value}) == configure({"model.name": name})


def test_a_warm_start_with_another_optimiser_takes_that_ones_rate(small_grid, tmp_path):
    kgdist.train(data=small_grid, out=tmp_path / "old", dim=4, epochs=1)
    for name, rate in (("sgd", 0.003), ("adagrad", 0.4)):
        older = tmp_path / ("old" if name == "sgd" else "sgd")
        kgdist.train(data=small_grid, out=tmp_path / name, init_from=older, epochs=1, settings={"optimizer": name})
        assert json.loads((tmp_path / name / "run.json").read_text())["settings"]["optimizer.learning_rate"] == rate


def test_negative_relations_leave_routing_on(small_grid, tmp_path, monkeypatch):
    routed, chunk_loss = [], step._chunk_loss
    monkeypatch.setattr(step, "_chunk_loss", lambda *args: (routed.append(args[2].is_routed), chunk_loss(*args))[1])

    class Guided(MODELS["transg"]):
        def routed(self, relations):
            return relations["guided"] == 0

    kgdist.train(data=small_grid, out=tmp_path, model=Guided, epochs=1, settings={"negatives.relations": 2})
    assert routed
    assert all(routed)


def test_a_warm_ctransr_of_one_epoch_anchors_its_new_entities(small_grid, grid, tmp_path):
    kgdist.train(
        data=small_grid, out=tmp_path / "old", model="ctransr", epochs=1, settings={"model.pretrain_epochs": 1}
    )
    kgdist.train(data=grid, out=tmp_path / "new", init_from=tmp_path / "old", epochs=1)
    assert np.linalg.norm(graphs.parameters(tmp_path / "new")[0]["anchor"], axis=1).all()


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_host_program_captures_or_quietens_the_progress(workers, small_grid, tmp_path, caplog, capfd):
    class Local(Bare):
        pass

    options = {"data": small_grid, "out": tmp_path, "model": Local, "workers": workers}
    with caplog.at_level(logging.INFO, "kgdist"):
        kgdist.train(epochs=1, **options)
    with caplog.at_level(logging.WARNING, "kgdist"):
        kgdist.train(epochs=2, **options)
    assert [record.getMessage().split("  ")[0] for record in caplog.records] == ["local epoch 1/1"]
    assert capfd.readouterr().err == ""
