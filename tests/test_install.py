"""kgdist as users install it, away from the checkout."""

import json
import shutil
import site
import subprocess
import sys
from pathlib import Path

import graphs
import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.exhaustive)])
def test_an_installed_copy_imports_trains_and_evaluates(source, tmp_path):
    copy, environment = tmp_path / "copy", tmp_path / "environment"
    shutil.copytree(ROOT / "kgdist", copy / "kgdist", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, copy)
        requirement = next(tmp_path.glob("kgdist-*.whl"))
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
            run("git", *command.split(), cwd=copy)
        requirement = f"git+{copy.as_uri()}"

    # The new environment borrows our dependencies, but not the hook that points to the checkout.
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "install", "--no-deps", requirement)
    next(environment.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text("\n".join(site.getsitepackages()))
    shutil.rmtree(copy)
    assert str(environment) in run(environment / "bin/python", "-c", "import kgdist; print(kgdist)", cwd=tmp_path)

    for name, triples in graphs.split(graphs.grid(12)).items():
        (tmp_path / name).write_text(graphs.tsv(triples))
    workers = 2 if source == "wheel" else 1
    commands = (
        "import --train train --test test --out data",
        f"train --data data --out run --workers {workers}",
        "evaluate run --json",
    )
    outputs = [run(environment / "bin/kgdist", *command.split(), cwd=tmp_path) for command in commands]
    assert json.loads(outputs[-1])["filtered"]["hits_at_10"] > 0.85
