"""A real server, started as a user would."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import graphs
import httpx
import pytest

import kgdist

QUESTION = {"head": "3,3", "relation": "east"}
TOKEN = "a secret of enough letters"


@contextmanager
def serving(run, **variables):
    command = [sys.executable, "-m", "kgdist", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def run(grid, tmp_path_factory):
    kgdist.train(data=grid, out=(folder := tmp_path_factory.mktemp("served")), dim=8, epochs=3)
    return folder


@pytest.fixture(scope="module")
def client(run):
    with serving(run) as made:
        yield made


def test_the_replies_are_the_commands(client, run):
    predictor, triple = kgdist.Predictor(run), QUESTION | {"tail": "4,3"}
    for name, body in (
        ("predict", QUESTION | {"top": 3, "exclude_known": True}),
        ("predict", QUESTION | {"candidates": ["1,1"]}),
        ("predict", {"queries": [QUESTION, {"head": "nowhere", "tail": "1,1"}]}),
        ("score", {"triples": [triple]}),
        ("score", {"triples": [list(triple.values())]}),
        ("neighbors", {"entity": "3,3", "metric": "l2"}),
        ("explain", triple),
    ):
        assert client.post(f"/{name}", json=body).json() == getattr(predictor, name)(**body)
    assert client.get("/health").json() == {"status": "ok"}
    assert set(client.get("/openapi.json").json()["paths"]) == {
        "/health",
        "/predict",
        "/score",
        "/neighbors",
        "/explain",
    }


@pytest.mark.parametrize(
    ("path", "request_", "status", "cause"),
    [
        ("/predict", {"json": QUESTION | {"head": "nowhere"}}, 400, "Unknown entity 'nowhere'"),
        ("/predict", {"json": {"head": "3,3"}}, 400, "Give two of"),
        ("/predict", {"json": QUESTION | {"type": "x"}}, 400, "no types"),
        ("/predict", {"json": QUESTION | {"top": 0}}, 422, "body.top"),
        ("/predict", {"json": QUESTION | {"out": "a.csv"}}, 422, "body.out"),
        ("/predict", {"json": {"queries": "questions.tsv"}}, 422, "body.queries"),
        ("/predict", {"json": {"queries": [{}]}}, 400, "two labels"),
        ("/predict", {"json": {"queries": [QUESTION] * 100, "top": 1000}}, 413, "at most 10,000"),
        ("/score", {"json": {"triples": "triples.tsv"}}, 422, "body.triples"),
        ("/score", {"content": "{", "headers": {"Content-Type": "application/json"}}, 422, "JSON"),
        (
            "/neighbors",
            {"content": '{"entity": "\\ud800"}', "headers": {"Content-Type": "application/json"}},
            422,
            "entity",
        ),
        ("/explain", {"json": QUESTION}, 422, "body.tail"),
        ("/explain", {"content": " " * (2**20 + 1)}, 413, "at most 1,048,576"),
        ("/explain", {"json": QUESTION, "headers": {"Host": "elsewhere.test"}}, 403, "Host"),
    ],
)
def test_a_bad_request_is_told_its_cause(path, request_, status, cause, client):
    reply = client.post(path, **request_)
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_many_clients_get_the_answers_of_one(client, grid):
    def ask(triple):
        return client.post("/predict", json={"head": triple[0], "relation": triple[1]}).raise_for_status().json()

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, triples := graphs.stored_triples(grid)[:96])) == list(map(ask, triples))


@pytest.mark.slow
def test_a_token_guards_all_but_the_health_check(run, monkeypatch):
    monkeypatch.delenv("KGDIST_TOKEN", raising=False)
    with pytest.raises(kgdist.KgdistError, match="Set KGDIST_TOKEN"):
        kgdist.serve(run, host="0.0.0.0")
    with serving(run, KGDIST_TOKEN=TOKEN) as client:
        assert [client.get(path).status_code for path in ("/health", "/openapi.json")] == [200, 401]
        replies = (
            client.post("/predict", json=QUESTION, headers={"Authorization": f"Bearer {t}"}) for t in (TOKEN, "x")
        )
        assert [reply.status_code for reply in replies] == [200, 401]
