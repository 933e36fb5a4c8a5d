import json
import re
import subprocess
import sys

import graphs
import pytest
from graphs import cli
from typer.testing import CliRunner

from kgdist.cli import app
from kgdist.cli.options import MODEL_HELP
from kgdist.models import MODELS


@pytest.mark.slow
def test_import_train_evaluate_and_components(tmp_path):
    splits = graphs.split(graphs.grid(8))
    for name, triples in splits.items():
        (tmp_path / name).write_text(graphs.tsv(triples))

    def run(command):
        done = cli(*command.split(), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done

    imported = json.loads(run("import --train train --valid valid --test test --out data --json").stdout)
    assert (imported["entities"], imported["relations"]) == (64, 6)
    assert imported["triples"] == {name: len(triples) for name, triples in splits.items()}
    assert "queries/s" in run("train --data data --out run --dim 16 --epochs 6").stderr
    history = graphs.history(tmp_path / "run")
    assert [(e["stage"], e["epoch"], e["queries"]) for e in history] == [
        ("transg", n, 2 * len(splits["train"])) for n in range(1, 7)
    ]
    assert history[-1]["loss"] < history[0]["loss"]

    metrics = json.loads(run("evaluate run --json").stdout)
    assert metrics["filtered"]["mrr"] >= metrics["raw"]["mrr"]
    assert f"{metrics['filtered']['mrr']:.4f}" in run("evaluate run --by category").stdout
    assert run("classify run").stdout.startswith("Accuracy 0.")
    for relation in json.loads(run("components run --json").stdout):
        assert sum(component["weight"] for component in relation["components"]) == pytest.approx(1)
        pair = relation["components"][0]["examples"][0]
        assert (pair["head"], relation["relation"], pair["tail"]) in splits["train"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("import --train nowhere.tsv --out out", "nowhere.tsv does not exist"),
        ("import --train short.tsv --out out", "short.tsv, line 3"),
        ("train --data nowhere --out out", "nowhere does not exist"),
        ("train --data GRID --out out --model transz", "Unknown model 'transz'"),
        ("train --data GRID --out out --set epoch=3", "Unknown setting 'epoch'"),
        ("evaluate out", "out does not exist"),
    ],
)
def test_a_mistake_gets_one_line(command, message, grid, tmp_path):
    (tmp_path / "short.tsv").write_text("a\tr\tb\nb\tr\tc\nc\tr\n")
    done = cli(*command.replace("GRID", str(grid)).split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_each_command_on_a_run_prints_its_lines(grid, tmp_path):
    def run(command):
        result = CliRunner().invoke(app, command.replace("DIR", str(tmp_path)).split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    for name, dim in (("a", 4), ("b", 8)):
        run(f"train --data {grid} --out DIR/{name} --dim {dim} --epochs 2")
    (tmp_path / "queries").write_text("1,1\teast\t?\nnowhere\teast\t?\n")
    (tmp_path / "new").write_text("x\teast\t1,1\n")
    for command, pattern in {
        "compare DIR/a DIR/b": r"model.dim: 4 \| 8",
        "paths DIR/a": r"%  west backwards",
        "evaluate DIR/a --by degree": r"without paths[\s\S]*answers of degree 10-99",
        "predict DIR/a --head 1,1 --relation east --exclude-known": r"^\S+\t\d+,\d+\t[\d.]+%\n",
        "predict DIR/a --relation east": r"^\S+\t\S+\teast\t\S+\t[\d.]+%\n",
        "predict DIR/a --queries DIR/queries --top 2": r"\t2\nnowhere\teast\t\?\tUnknown entity",
        "predict DIR/a --relation east --out DIR/found.csv": "Wrote",
        "neighbors DIR/a 1,1": r"^\S+\t\d+,\d+\n",
        "explain DIR/a --head 1,1 --relation east --tail 2,1": r"%  2,1 -west-> 1,1",
        "add DIR/a DIR/new --out DIR/c": "1 new entities",
    }.items():
        assert re.search(pattern, run(command)), command


def test_the_models_that_the_help_names_exist():
    assert set(re.findall(r"([\w-]+)(?: \(the default\))?,", MODEL_HELP)) - {"name"} <= set(MODELS)
    assert "transg (the default)" in " ".join(cli("train", "--help").stdout.split())


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import kgdist.cli", {"torch", "numpy", "pydantic"}),
        ("import kgdist.sharding.relation_store, kgdist.models.transg.splitting", {"torch"}),
        ("import kgdist; kgdist.train(data=sys.argv[1], out=sys.argv[2], epochs=1)", {"ray", "duckdb"}),
    ],
)
def test_heavy_libraries_load_only_where_needed(code, unwanted, grid, tmp_path):
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)", grid, tmp_path]
    assert not unwanted & set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
