"""The docs' examples run, and their tables are true."""

import gzip
import inspect
import json
import re
import shutil
from annotationlib import Format
from pathlib import Path

import graphs
import pytest
from hosts import Job

import kgdist
from benchmarks import papers, papers_page
from kgdist.config import Config
from kgdist.losses import LOSSES
from kgdist.models import MODELS
from kgdist.optimizers import OPTIMIZERS

ROOT = Path(__file__).parents[1]
API = ("split", "import_triples", "plan", "train", "evaluate", "classify", "components", "report", "export", "extract")
API += (
    "tune",
    "compare",
    "paths",
    "predict",
    "score",
    "neighbors",
    "explain",
    "add",
    "serve",
    "RunModule",
    "Predictor",
)


def settings_page():
    """What docs/settings.md must say. `PYTHONPATH=. python tests/test_docs.py` rewrites it."""

    def rows(section, prefix):
        for name, field in type(section).model_fields.items():
            value = getattr(section, name)
            if field.description is None:
                yield from rows(value, f"{name}.")
            else:
                choices = [
                    f"`{choice}`" for choice in getattr(field.annotation, "__args__", ()) if isinstance(choice, str)
                ]
                choices += [
                    f"`{choice}`"
                    for choice in {"loss.name": LOSSES, "optimizer.name": OPTIMIZERS}.get(prefix + name, ())
                ]
                listed = f" One of {', '.join(choices)}." if choices else ""
                default = value if isinstance(value, str) else json.dumps(value)
                yield f"| `{prefix}{name}` | `{default}` | {field.description}{listed} |"

    variants = {name: model.defaults for name, model in MODELS.items()}
    variants |= {
        f"transg, {form} form": MODELS["transg"].defaults_for({"model.form": form}) for form in ("paper", "program")
    }
    by_defaults = {}
    for name, defaults in variants.items():
        by_defaults.setdefault(", ".join(f"`{key}={value}`" for key, value in sorted(defaults.items())), []).append(
            name
        )
    return "\n".join(
        [
            "# Settings\n",
            "Give them in a YAML file, nested or dotted, or with `--set KEY=VALUE`. `loss: margin` is short for",
            "`loss.name: margin`, and likewise for `model`, `optimizer` and `penalty`.\n",
            "A setting that the model or the loss does not use is refused. In settings for several models, write",
            "`if_used.model.distance`, or put such keys under a section `if_used`, and the others pass them over.\n",
            "| Key | Default | Meaning |\n|---|---|---|",
            *rows(Config(), ""),
            "\n## Models' defaults\n\nThese replace the ones above.\n\n| Models | Defaults |\n|---|---|",
            *(f"| {'; '.join(names)} | {defaults or 'as above'} |" for defaults, names in by_defaults.items()),
            "",
        ]
    )


def api_page():
    """What docs/api.md must say below its introduction."""
    lines = [(ROOT / "docs/api.md").read_text().partition("\n## ")[0]]
    methods = [getattr(kgdist.Predictor, name) for name in ("predict", "score", "neighbors", "explain")]
    for member in [*(getattr(kgdist, name) for name in API), *methods]:
        signature = inspect.signature(member, annotation_format=Format.STRING)
        call = signature.format(max_width=100, quote_annotation_strings=False)
        name = member.__qualname__
        lines.append(f"## {name}\n\n```python\n{name}{call}\n```\n\n{inspect.getdoc(member)}\n")
    return "\n".join(lines)


GENERATED = {"settings.md": settings_page, "api.md": api_page}


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text() == GENERATED[name]()


def test_the_reference_has_the_whole_api():
    assert sorted([*API, "KgdistError"]) == kgdist.__all__


def test_the_papers_page_shows_the_recorded_runs():
    assert (ROOT / "docs/papers.md").read_text() == papers_page.page(json.loads(papers.RECORDS.read_text()))


def hetionet_or_a_likeness(folder):
    """The published files if they are beside this checkout, and else small ones of their form."""
    names = "hetionet-edges-5k.sif.gz", "hetionet-nodes.tsv.gz"
    if (real := ROOT.parent / "shared/data/real").exists():
        return [shutil.copy(real / name, folder) for name in names]
    compounds, diseases = (
        [f"Compound::DB0{1200 + i}" for i in range(60)],
        [f"Disease::DOID:{10760 + i}" for i in range(9)],
    )
    edges = [(c, "CtD", d) for i, c in enumerate(compounds) for j, d in enumerate(diseases) if i % 3 == j % 3]
    known = {"Compound::DB01234": "Metformin", "Disease::DOID:10763": "hypertension"}
    nodes = [(label, known.get(label, label.lower()), label.partition(":")[0]) for label in compounds + diseases]
    for name, rows in zip(
        names, ([("source", "metaedge", "target"), *edges], [("id", "name", "kind"), *nodes]), strict=True
    ):
        (folder / name).write_bytes(gzip.compress(graphs.tsv(rows).encode()))


@pytest.mark.slow
def test_the_tutorial_and_the_examples_that_use_its_run(tmp_path, monkeypatch):
    hetionet_or_a_likeness(tmp_path)
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    output = Job("bash", "-ec", script).succeed()
    assert len(re.findall(r"^\S+\tCompound::", output, re.MULTILINE)) == 10
    assert "Metformin -CtD-> hypertension: score" in output
    assert '[{"entity":"Compound::' in output
    assert (tmp_path / "report.html").exists()
    scope = {}
    for example in re.findall(r"```python\n(import .*?)```", (ROOT / "docs/using.md").read_text(), re.DOTALL):
        exec(example, scope)
    assert scope["module"].entities.vector.grad.any()
    assert scope["nearest"] == [answer["entity"] for answer in kgdist.neighbors("run", "Disease::DOID:10763", top=5)]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


if __name__ == "__main__":
    for name, page in GENERATED.items():
        (ROOT / "docs" / name).write_text(page())
