"""predict, score, neighbors, export and report, and entity types."""

import json
import shutil
from html.parser import HTMLParser

import graphs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formulas import exported_scorers

import kgdist
from kgdist import KgdistError
from kgdist.inference import labels

AWKWARD = [
    "NA",
    "null",
    "nan",
    "007",
    "7",
    "7.0",
    "1e5",
    "9007199254740993",
    '"open',
    "a, b",
    "in  side",
    "東京",
    "x" * 100_000,
]
SCRIPT = "<script>alert('&')</script>"


def kind(label):
    return "even" if int(label.split(",")[0]) % 2 == 0 else "odd"


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    """A run on a grid whose cells have names and types, and its export."""
    folder, splits = tmp_path_factory.mktemp("typed"), graphs.split(graphs.grid(8), 20)
    cells = sorted({triple[0] for triple in graphs.grid(8)})
    entities = pa.table({"Kind": list(map(kind, cells)), "id": cells, "name": [f"cell {cell}" for cell in cells]})
    graphs.import_splits(splits, folder / "data", entities=entities)
    kgdist.train(data=folder / "data", out=folder / "run", dim=16, epochs=10, settings={"negatives.by_type": True})
    kgdist.export(folder / "run", out=folder / "export")
    return folder, splits, cells


@pytest.fixture(params=["in memory", "streamed"])
def model(request, typed, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("kgdist.scoring.trained_model.MOST_KEPT_BYTES", 0)
        monkeypatch.setattr(labels, "KEPT_ROWS", 0)
    return kgdist.Predictor(typed[0] / "run")


@pytest.mark.parametrize("of_type", [None, "odd"])
@pytest.mark.parametrize("exclude_known", [False, True])
def test_answers_equal_brute_force(model, typed, exclude_known, of_type):
    folder, splits, cells = typed
    score, facts = exported_scorers(folder / "export")[0], set(graphs.grid(8))
    queries = [("3,3", "beside", None), (None, "east", "4,0"), ("2,2", None, "3,2"), ("0,0", "north", None)]
    queries = [query for query in queries if query[1] or not of_type]
    results = model.predict(queries=graphs.table(queries), top=4, exclude_known=exclude_known, of_type=of_type)
    for query, result in zip(queries, results, strict=True):
        side = 2 * (query[0] is not None)
        kinds = {of_type} if of_type else {kind(fact[side]) for fact in splits["train"] if fact[1] == query[1]}
        choices = [c for c in cells if kind(c) in kinds and c not in query] if query[1] else {r for _, r, _ in facts}
        triples = {choice: tuple(part or choice for part in query) for choice in choices}
        allowed = [choice for choice, triple in triples.items() if not (exclude_known and triple in facts)]
        found = [answer["entity" if query[1] else "relation"] for answer in result["answers"]]
        assert found == sorted(allowed, key=lambda choice: -score(*triples[choice]))[:4]
    assert results[0]["answers"][0]["name"] == f"cell {results[0]['answers'][0]['entity']}"


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_neighbors_equal_brute_force(model, typed, metric):
    table = pq.read_table(typed[0] / "export/entities.parquet").to_pydict()
    vectors = np.array(table["vector"])
    if metric == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = np.linalg.norm(vectors - vectors[table["label"].index("3,4")], axis=1).argsort()[1:]
    assert [a["entity"] for a in model.neighbors("3,4", top=1000, metric=metric)] == [
        table["label"][i] for i in nearest
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "3,33", "relation": "east"}, "Unknown entity '3,33'. The nearest are '3,3'"),
        ({"head": "Cell 5,1", "relation": "east"}, r"The nearest are '5,1' \('cell 5,1'\)"),
        ({"head": "3,3", "relation": "Est"}, "Unknown relation 'Est'. The nearest are '(east|west)'"),
        ({"head": "3,3"}, "Give two of"),
        ({"head": "3,3", "relation": "east", "of_type": "Odd"}, "The choices are: even, odd"),
        ({"queries": graphs.table([("3,3", "east", "?"), ("3,3", "?", "?")])}, "row 2: a query needs two labels"),
    ],
)
def test_a_bad_question_is_explained(model, options, message):
    with pytest.raises(KgdistError, match=message):
        model.predict(**options)


@pytest.mark.parametrize(
    "text",
    ["3,3\teast\t?\n\n1,1\tnorth\t\n", 'Relation;Head\r\neast;"3,3"\r\nnorth;"1,1"\r\n', "3,3\teast\t\n1,1\tnorth\t\n"],
)
def test_files_of_queries(text, typed, tmp_path):
    (tmp_path / "queries").write_text(text, newline="")
    results = kgdist.predict(typed[0] / "run", queries=tmp_path / "queries", top=2)
    assert [(r["head"], r["relation"], r["tail"], len(r["answers"])) for r in results] == [
        ("3,3", "east", None, 2),
        ("1,1", "north", None, 2),
    ]


def test_typed_ranking_equals_brute_force(typed):
    folder, splits, cells = typed
    score, facts, ranks = exported_scorers(folder / "export")[0], set(graphs.grid(8)), []
    for h, r, t in splits["test"]:
        for rivals in (
            [(h, r, c) for c in cells if kind(c) == kind(t)],
            [(c, r, t) for c in cells if kind(c) == kind(h)],
        ):
            ranks.append(1 + sum(score(*rival) > score(h, r, t) for rival in rivals if rival not in facts))
    assert kgdist.evaluate(folder / "run")["filtered"]["mean_rank"] == pytest.approx(np.mean(ranks))
    assert kgdist.evaluate(folder / "run", typed=False)["filtered"]["mean_rank"] > np.mean(ranks)


def test_types_are_asked_for_where_there_are_none(grid, tmp_path):
    with pytest.raises(KgdistError, match="needs entity types"):
        kgdist.train(data=grid, out=tmp_path, settings={"negatives.by_type": True})


@pytest.mark.parametrize("suffix", ["tsv", "csv"])
def test_awkward_labels_come_back_from_a_moved_run(suffix, tmp_path):
    triples = [(head, "it's", tail) for head in AWKWARD for tail in AWKWARD[:3]]
    source = tmp_path / f"o'brien's [1].{suffix}"
    quoted = "".join(",".join('"{}"'.format(part.replace('"', '""')) for part in triple) + "\n" for triple in triples)
    source.write_text(graphs.tsv(triples) if suffix == "tsv" else quoted)
    for epochs in (1, 2):
        kgdist.train(data=source, out=tmp_path / "run", dim=4, epochs=epochs)
    run = shutil.move(tmp_path / "run", tmp_path / "moved")
    assert [(row["head"], row["relation"], row["tail"]) for row in kgdist.score(run, source)] == triples
    assert len(kgdist.predict(run, head="007", relation="it's", top=99, exclude_known=True)) == len(AWKWARD) - 3
    shutil.rmtree(run / "dataset")
    assert {a["entity"] for a in kgdist.predict(run, head="007", relation="it's", top=99)} == set(AWKWARD)
    kgdist.export(run, out=tmp_path / "export")
    assert sorted(graphs.labels(tmp_path / "export", "entities")) == sorted(AWKWARD)


def test_export_replaces_an_export_and_nothing_else(typed):
    folder = typed[0]
    kgdist.export(folder / "run", out=folder / "export")
    for name in ("data", "run"):
        with pytest.raises(KgdistError, match="holds other files"):
            kgdist.export(folder / "run", out=folder / name)
    assert "exp(-|h + u_rm - t|)" in json.loads((folder / "export/model.json").read_text())["formula"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("name", "splits"), [("transg", ("train", "test")), ("ctransr", ("train",)), ("um", ("train", "valid"))]
)
def test_the_report_stands_alone_and_labels_stay_text(name, splits, tmp_path):
    triples = [(f'"><img src=//{h}>', SCRIPT + r, f'"><img src=//{t}>') for h, r, t in graphs.grid(4)]
    data = graphs.import_splits({split: graphs.split(triples, 5)[split] for split in splits}, tmp_path / "data")
    kgdist.train(
        data=data, out=tmp_path / "run", model=name, dim=4, epochs=2, settings={"if_used.model.pretrain_epochs": 1}
    )
    kgdist.report(tmp_path / "run", out=tmp_path / "new/page.html")
    page = Page((tmp_path / "new/page.html").read_text())
    several = sum(len(relation["components"]) > 1 for relation in kgdist.components(tmp_path / "run"))
    assert [page.tags.count(tag) for tag in ("script", "img", "svg")] == [0, 1 + ("valid" in splits), several]
    assert page.tags.count("article") > several  # the sample predictions
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert SCRIPT in page.text
    if "test" in splits:
        assert f"{kgdist.evaluate(tmp_path / 'run')['filtered']['mrr']:.3f}" in page.text


def test_tensorboard_reads_the_metrics(grid, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    history = kgdist.train(data=grid, out=tmp_path, dim=4, epochs=3, settings={"tensorboard": True})["history"]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([epoch["loss"] for epoch in history])
    assert [event.step for event in events.Scalars("valid/mrr")] == [3]
