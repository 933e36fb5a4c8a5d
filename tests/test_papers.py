"""What the two papers ask for beyond their scores."""

from collections import Counter

import graphs
import numpy as np
import pytest
import torch

import kgdist
from kgdist.kernels.agreement import random_chunks, random_tables, trained
from kgdist.kernels.autograd import AutogradKernels
from kgdist.kernels.autograd.rows import rows_of
from kgdist.kernels.cpu import CpuKernels
from kgdist.kernels.spec import NONE, Chunks
from kgdist.models import build_model, configure
from kgdist.models.base import RelationStatistics
from kgdist.models.ctransr.clustering import cluster
from kgdist.models.mixture.components import Components, Sample
from kgdist.models.parameters import Parameters
from kgdist.training.step_config import step_config


@pytest.mark.parametrize(
    "name", ["transe", "transr", "transg", "routed transg", "routed ctransr", "distmult", "complex", "transh", "rotate"]
)
@pytest.mark.parametrize("loss", ["softmax", "margin"])
def test_autograd_on_the_score_takes_the_steps_of_the_fused_kernels(name, loss):
    settings = {
        "model.name": name.removeprefix("routed "),
        "model.dim": 10,
        "loss.name": loss,
        "penalty.weight": 0.01,
        "if_used.penalty.constraints": 0.1,
    }
    config, rng = configure(settings), np.random.default_rng(0)
    model, components = build_model(config), 3 if name.endswith(("transg", "ctransr")) else 1
    tables, chunks = random_tables(rng, 10, components), random_chunks(rng, 6, 8, 5, True, components)
    chunks.side[:], chunks.component[:] = chunks.side[:, :1].clone(), NONE
    if name.startswith("routed"):
        chunks.component[:] = torch.tensor(rng.integers(components, size=chunks.component.shape))
    if name.endswith("ctransr"):
        tables[0]["anchor"], tables[1]["centre"] = tables[0]["vector"], tables[1]["vector"]
    if name == "rotate":
        tables[1]["phase"] = tables[1]["phase"][:, 0]
        del tables[1]["vector"]
        tables[1]["phase_adagrad"] = tables[1]["phase_adagrad"][:, 0]
    by_autograd, fused = (
        trained(k, step_config(model, Parameters(model)), tables, chunks, 2)
        for k in (AutogradKernels(model), CpuKernels(model.formula, 1))
    )
    torch.testing.assert_close(by_autograd, fused, rtol=1e-3, atol=1e-4)


def test_the_program_with_one_component_is_transe_under_l1(grid, tmp_path):
    settings = configure({"model.form": "program", "model.max_components": 1, "model.weights": "counts"}).settings()
    for name in ("transg", "transe"):
        kgdist.train(
            data=grid,
            out=tmp_path / name,
            model=name,
            epochs=12,
            settings={f"if_used.{k}": v for k, v in settings.items()},
        )
    transg, transe = (graphs.parameters(tmp_path / name) for name in ("transg", "transe"))
    for ours, theirs in zip(transg, transe, strict=True):
        np.testing.assert_array_equal(ours["vector"], theirs["vector"])


def paper_model(**settings):
    config = configure({"model.form": "paper", "model.dim": 1, "model.max_components": 2, "loss.margin": 1} | settings)
    model, rng = build_model(config), np.random.default_rng(0)
    entities, relations = Parameters(model).new_entities(3, rng), Parameters(model).new_relations(np.ones(1), rng)
    relations["vector"][:], relations["weight"][:] = 1, 0.5
    return model, step_config(model, Parameters(model)), entities, relations


@pytest.mark.parametrize(("log_odds", "moves"), [(1.6, True), (1.8, False)])
def test_the_gate_of_equation_5_closes_at_the_components_times_e_to_the_margin(log_odds, moves):
    model, config, entities, relations = paper_model()  # 1 + log 2 = 1.69
    entities["vector"][:, 0] = torch.tensor([0, 1, 1 + log_odds**0.5])
    before, none = entities["vector"].clone(), torch.zeros(1, 0, dtype=torch.int32)
    chunks = Chunks(*(torch.tensor([[value]]) for value in (0, 0, 1, 1, 2, NONE, 1.0)), none, none)
    AutogradKernels(model).train(config, entities, relations, chunks, 1)
    assert (not entities["vector"].equal(before)) == moves


def test_the_chance_of_a_birth_follows_equation_3():
    model, _, entities, relations = paper_model()
    entities["vector"][:2, 0] = torch.tensor([0.0, 3.0])
    chance = model.birth_chance(RelationStatistics(*np.ones((3, 1))))(
        rows_of(entities, ([[0]],)), rows_of(relations, 0), rows_of(entities, ([[1]],))
    )
    new = 0.05 * np.exp(-(3**2) / (1 + 2))
    assert chance.item() == pytest.approx(new / (new + np.exp(-(2**2))))


@pytest.mark.parametrize(("form", "norm"), [("paper", 1), ("program", 2)])
def test_components_are_born_and_weights_and_variances_learned(form, norm, grid, tmp_path):
    settings = {"model": {"form": form, "variances": "learned", "concentration": 5.0, "max_components": 3}}
    kgdist.train(data=grid, out=tmp_path, dim=8, epochs=25, settings=settings)
    entities, relations = graphs.parameters(tmp_path)
    assert (relations["weight"] > 0).all()
    assert (np.sort(relations["component_id"]) == [0, 1, 2]).all()
    np.testing.assert_allclose(np.linalg.norm(relations["weight"], norm, axis=1), 1, rtol=1e-5)
    assert 0.05 <= entities["variance"].min() < entities["variance"].max() <= 5


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_default_transg_finds_planted_meanings(workers, tmp_path):
    meanings = graphs.planted()
    data = graphs.import_splits({"train": list(meanings)}, tmp_path / "data")
    kgdist.train(data=data, out=tmp_path / "run", workers=workers)
    found = {row["relation"]: row["components"] for row in kgdist.components(tmp_path / "run", examples=10_000)}
    assert {name: len(own) for name, own in found.items()} == {"x": 1, "y": 1, "z": 1, "one": 1, "two": 2, "four": 4}
    for name in ("two", "four"):
        votes = [Counter(meanings[pair["head"], name, pair["tail"]] for pair in c["examples"]) for c in found[name]]
        winners = dict(own.most_common(1)[0] for own in votes)
        assert sum(winners.values()) >= 0.9 * sum(own.total() for own in votes)


def test_ctransr_clusters_in_the_frozen_space_of_transe(tmp_path):
    meanings = graphs.planted(8)
    data, options = (
        graphs.import_splits({"train": list(meanings)}, tmp_path / "data"),
        {"settings": {"model.pretrain_epochs": 15}},
    )
    kgdist.train(data=data, out=tmp_path / "transe", model="transe", epochs=15)
    kgdist.train(data=data, out=tmp_path / "run", model="ctransr", epochs=3, **options)
    assert Counter(epoch["stage"] for epoch in graphs.history(tmp_path / "run")) == {
        "transe": 15,
        "transr": 15,
        "ctransr": 3,
    }
    entities, relations = graphs.parameters(tmp_path / "run")
    np.testing.assert_array_equal(entities["anchor"], graphs.parameters(tmp_path / "transe")[0]["vector"])
    assert not relations["weight"][:, 0].any()
    four = next(row for row in kgdist.components(tmp_path / "run", examples=20) if row["relation"] == "four")
    assert len(four["components"]) > 1
    for component in four["components"]:
        assert len({meanings[pair["head"], "four", pair["tail"]] for pair in component["examples"]}) <= 2


@pytest.mark.parametrize("method", ["clouds", "affinity"])
@pytest.mark.parametrize("count", [1, 2])
def test_clustering_finds_far_clouds(method, count):
    rng = np.random.default_rng(0)
    tables = Parameters(build_model(configure({"model.name": "ctransr", "model.dim": 20}))).new_relations(
        np.ones(1), rng
    )
    tables = {name: table.numpy() for name, table in tables.items()}
    centres, vectors = rng.normal(0, 5, (count, 20)), np.zeros((400, 2, 20), np.float32)
    vectors[:, 1] = centres[rng.integers(count, size=400)] + rng.normal(size=(400, 20))
    cluster(method, Components(tables, 0), Sample(None, None, None, vectors, None), rng)
    alive = tables["weight"][0] > 0
    assert alive.sum() == count
    assert all(np.abs(tables["centre"][0, alive] - centre).max(axis=1).min() < 1.5 for centre in centres)
    assert (tables["vector"][0, alive] == tables["vector"][0, 0]).all()


@pytest.mark.parametrize("name", ["transh", "transr"])
def test_soft_constraints_hold_the_norms_down(name, grid, tmp_path):
    lengths, tilts = [], []
    for weight in (0, 1, 30):
        kgdist.train(
            data=grid,
            out=tmp_path / str(weight),
            model=name,
            dim=16,
            epochs=20,
            settings={"penalty.constraints": weight, "if_used.model.pretrain_epochs": 0},
        )
        entities, relations = graphs.parameters(tmp_path / str(weight))
        lengths.append(np.linalg.norm(entities["vector"] @ relations.get("matrix", np.eye(16)), axis=-1).mean())
        vectors = relations["vector"][:, 0]
        tilts.append(np.mean((vectors * relations.get("normal", 0)).sum(1) ** 2 / (vectors**2).sum(1)))
    assert lengths[1] < 1.2 < lengths[0]
    if name == "transh":
        np.testing.assert_allclose(np.linalg.norm(relations["normal"], axis=1), 1, rtol=1e-5)
        assert tilts[2] < tilts[1] / 2
