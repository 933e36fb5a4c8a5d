"""Bad settings and arguments get a quick, clear refusal, and a host program's state is left alone."""

import bz2
import csv
import random
import signal
import subprocess
import sys
import time

import graphs
import numpy as np
import pytest
import torch

import kgdist
from kgdist import KgdistError
from kgdist.config_files import parse_assignments, read_settings

ALIASES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{i + 1}: &a{i + 1} {{{', '.join(f'k{k}: *a{i}' for k in range(9))}}}\n" for i in range(10)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {dim: 4}\nepochs: 1\nmodel: {name: transe}", "line 3 repeats the key model"),
        ("model:\n  dim: 4\n  dim: 6", "repeats the key dim"),
        ("model: {dim: 4}\nmodel.dim: 6", "gives model.dim twice"),
        (ALIASES, "aliases"),
        ("model: &a {dim: *a}", "model.dim cannot be"),
        ("seed: " + "[" * 5000, "levels"),
        ("seed: 2027-13-45", "month must be"),
        ("seed: !!bool maybe", "not valid YAML"),
        ("seed: " + "9" * 5000, "not valid YAML"),
        ("model: {dim: 100000000000000000000}", "model.dim cannot be"),
        ("epochs: 100000000000000000000", "epochs cannot be"),
        ("timeout: 1.0e+30", "timeout cannot be"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_yaml_is_refused(text, message, grid, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(KgdistError, match=message):
        kgdist.train(tmp_path / "c.yaml", data=grid, out=tmp_path / "run")


def test_a_few_aliases_work_and_a_bad_assignment_is_named(tmp_path):
    (tmp_path / "c.yaml").write_text("validation: &often {every: 2}\ncheckpoint: {<<: *often, minutes: 1}")
    assert read_settings(tmp_path / "c.yaml") == {"validation.every": 2, "checkpoint.every": 2, "checkpoint.minutes": 1}
    with pytest.raises(KgdistError, match="The value of seed"):
        parse_assignments(["seed=2027-13-45"])


def test_arguments_that_are_not_utf_8_or_far_too_large_are_refused(grid, tmp_path):
    kgdist.train(data=grid, out=tmp_path / "run", dim=4, epochs=1)
    model, bad = kgdist.Predictor(tmp_path / "run"), "caf\udce9"
    for call in (
        lambda: model.predict(head=bad, relation="east"),
        lambda: model.neighbors(bad),
        lambda: kgdist.split(graphs.table(graphs.grid(3)), relations=[bad], out=tmp_path / "parts"),
        lambda: kgdist.evaluate(tmp_path / "run", workers=10**20),
    ):
        with pytest.raises(KgdistError, match=r"caf\\udce9|workers cannot be"):
            call()
    assert len(model.predict(head="0,0", relation="east", top=10**20)) == 143


@pytest.mark.parametrize("model", ["transg", "sme"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_host_programs_settings_of_torch_change_nothing(model, mode, small_grid, tmp_path):
    def work(out):
        kgdist.train(data=small_grid, out=out, model=model, dim=4, epochs=2)
        return graphs.checkpoint_bytes(out), kgdist.evaluate(out)["raw"], kgdist.predict(out, head="0,0", tail="1,0")

    expected = work(tmp_path / "usual")
    torch.set_default_dtype(torch.float64)
    try:
        with mode():
            assert work(tmp_path / "other") == expected
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


HOST = """
import csv, logging, os, random, sys, warnings, numpy, torch
def state():
    generators = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return *generators, csv.field_size_limit(), torch.get_num_threads(), logging.root.handlers[:], sys.excepthook
before = state()
import kgdist
os.chdir(sys.argv[1])
kgdist.split("in.csv", out="parts")
kgdist.train(data="parts", out="run", dim=4, epochs=2)
kgdist.evaluate("run"), kgdist.export("run", out="export"), kgdist.report("run", out="page.html")
kgdist.predict("run", head="0;0", relation="east", exclude_known=True)
print([old == new for old, new in zip(before, state())])
"""


def test_a_host_programs_state_stays(tmp_path):
    rows = (",".join(part.replace(",", ";") for part in triple) for triple in graphs.grid(6))
    (tmp_path / "in.csv").write_text("head,relation,tail\n" + "\n".join(rows))
    done = subprocess.run([sys.executable, "-c", HOST, tmp_path], capture_output=True, text=True)
    assert done.stdout.strip() == str([True] * 7), done.stderr


INTERRUPTED = """
import signal, sys, kgdist
signal.signal(signal.SIGINT, signal.default_int_handler)
import_triples = kgdist.import_triples
print("ready", flush=True)
while True:
    import_triples(sys.argv[1], out=sys.argv[2])
"""


@pytest.mark.slow
def test_ctrl_c_in_an_import_reaches_the_host_program_promptly(tmp_path):
    with bz2.open(tmp_path / "in.tsv.bz2", "wt") as file:
        csv.writer(file, "excel-tab").writerows(np.random.default_rng(0).integers([10**6, 9, 10**6], size=(10**6, 3)))
    for number in range(12):
        command = [sys.executable, "-c", INTERRUPTED, tmp_path / "in.tsv.bz2", tmp_path / str(number)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            try:
                process.stdout.readline()
                time.sleep(2 * random.Random(number).random())
                process.send_signal(signal.SIGINT)
                assert process.communicate(timeout=15)[0].endswith("KeyboardInterrupt\n")
            finally:
                process.kill()
