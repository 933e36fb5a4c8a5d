"""kgdist as users install it, away from the checkout."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
from pathlib import Path

import graphs
import pytest
from hosts import require

ROOT = Path(__file__).parents[1]
UV = sys.executable, "-m", "uv", "--system-certs"
PATHS = os.environ | {"PYTHONPATH": str(ROOT)}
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
        run(*UV, "build", "--wheel", "--out-dir", tmp_path, copy)
        requirement = next(tmp_path.glob("kgdist-*.whl"))
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
            run("git", *command.split(), cwd=copy)
        requirement = f"git+{copy.as_uri()}"

    # The new environment borrows our dependencies, but not the hook that points to the checkout.
    run(*UV, "venv", "--python", sys.executable, environment)
    run(*UV, "pip", "install", "--python", environment, "--no-deps", requirement)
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


def test_the_gpu_tests_import_only_files_that_are_held_to_python_3_12():
    script = "import sys, conftest, test_triton, benchmarks.gpu, kgdist; kgdist.train, kgdist.evaluate\n"
    script += "print(*{getattr(m, '__file__', None) or '' for m in list(sys.modules.values())})"
    files = [Path(file) for file in run(sys.executable, "-c", script, cwd=ROOT / "tests", env=PATHS).split()]
    ours = [str(file.relative_to(ROOT)) for file in files if file.is_relative_to(ROOT) and ".venv" not in file.parts]
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
    held = [re.sub(r"\{(.*)\}", lambda m: f"({m[1].replace(',', '|')})", glob).replace("*", ".*") for glob in settings]
    assert len(ours) > 50
    assert [file for file in ours if not any(re.fullmatch(pattern, file) for pattern in held)] == []


def test_a_read_only_installation_uses_the_kernels_that_were_compiled_into_it(grid, tmp_path):
    require(os.geteuid() == 0, "a read-only mount needs root")
    run(sys.executable, "-m", "kgdist.kernels.cpu.precompile")
    (home := tmp_path / "home").mkdir()
    script = f"import kgdist; kgdist.train(data='{grid}', out='{tmp_path}/run', epochs=1)"
    locked = f'for d in "{ROOT}" "{home}"; do mount --bind -o ro "$d" "$d"; done; cd /; exec "$@"'
    environment = {k: v for k, v in PATHS.items() if k != "XDG_CACHE_HOME"} | {"HOME": home, "NUMBA_DEBUG_CACHE": "1"}
    log = run("unshare", "--mount", "sh", "-ec", locked, "sh", sys.executable, "-c", script, env=environment)
    assert {"run_steps", "count_higher"} <= set(re.findall(r"data loaded from \S*?\.(\w+)_[0-9a-f]{8}-", log))
