"""The gradients of some chunks under any `ScoreFunction`, by autograd."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from kgdist.kernels.autograd.rows import oriented
from kgdist.kernels.reference.penalties import penalty
from kgdist.kernels.reference.update import take_rows
from kgdist.kernels.spec import NONE, Chunks, Rows, ScoreFunction, StepConfig, Tables, UpdateRule
from kgdist.tables import FROZEN


class Kind(NamedTuple):
    """What chunks must have in common to be worked on together."""

    side: int
    is_routed: bool
    has_own_negatives: bool


class Gradient(NamedTuple):
    """For some rows of a table. NONE is no row."""

    of_entities: bool
    table: str
    rows: Tensor  # [n]
    values: Tensor  # [n, ...]


def gradients(
    model: ScoreFunction,
    config: StepConfig,
    entities: Tables,
    relations: Tables,
    chunks: Chunks,
    kind: Kind,
    each: Callable[..., Callable[..., Tensor]],
) -> tuple[Tensor, list[Gradient]]:
    """The summed loss of chunks of one kind, and its gradients. `each` maps a function over chunks, as `vmap` does."""
    real, leaves = chunks.known != NONE, []

    def gather(of_entities: bool, index: Tensor, instead: Tensor) -> Tables:
        """Where the index is NONE, another row stands in, so that the model sees only sensible numbers."""
        tables, rules = (entities, config.entities) if of_entities else (relations, config.relations)
        copies, source = {}, index.where(index != NONE, instead)
        for name in _parameters(tables, rules):
            is_shared = len(tables[name]) == 1  # one row serves all
            copies[name] = take_rows(tables[name], source * 0 if is_shared else source)
            if name in rules:
                rows = index.clamp_max(0) if is_shared else index
                leaves.append(Gradient(of_entities, name, rows.flatten(), copies[name].requires_grad_()))
        return copies

    def column(index: Tensor, instead: Tensor) -> Tables:
        return gather(True, index.where(real, NONE)[..., None], instead[:, :1, None])

    relation, others = chunks.relation[:, 0], chunks.negative_relations
    rows = (
        column(chunks.known, chunks.known),
        column(chunks.answer, chunks.answer),
        column(chunks.own_negative, chunks.answer) if kind.has_own_negatives else {},
        gather(True, chunks.negatives[:, None], chunks.answer[:, :1, None]) if chunks.negatives.shape[1] else {},
        gather(False, relation, relation),
        [gather(False, other.where(other != relation, NONE), relation) for other in others.unbind(1)],
    )
    loss = each(partial(_chunk_loss, model, config, kind))(chunks, *rows).sum()
    found = torch.autograd.grad(loss, [leaf.values for leaf in leaves], allow_unused=True)
    return loss.detach(), [
        leaf._replace(values=own) for leaf, own in zip(leaves, found, strict=True) if own is not None
    ]


def _parameters(tables: Tables, rules: dict[str, UpdateRule]) -> list[str]:
    state = {name for rule in rules.values() for name in rule.state.values()}
    return [name for name in tables if name not in state and name != FROZEN]


def _chunk_loss(
    model: ScoreFunction,
    config: StepConfig,
    kind: Kind,
    chunk: Chunks,
    known_rows: Tables,
    answer_rows: Tables,
    own_rows: Tables,
    shared_rows: Tables,
    relation: Tables,
    wrong_relations: list[Tables],
) -> Tensor:
    """It never branches on a value, so that `vmap` can batch it."""
    known, answers, r = (Rows(tables.__getitem__) for tables in (known_rows, answer_rows, relation))
    component = chunk.component.long().clamp_min(0)
    loss_of = replace(config.loss, margin=config.loss.margin + model.extra_margin(r))

    def score(candidates: Tables) -> Tensor:
        if not kind.is_routed:
            return oriented(model.score, known, r, Rows(candidates.__getitem__), kind.side)
        scores = oriented(model.component_scores, known, r, Rows(candidates.__getitem__), kind.side)
        return scores.take_along_dim(component[:, None, None], -1)[..., 0]

    positive = score(answer_rows)[:, 0]
    losses = (positive[:, None] * 0 + oriented(model.penalty, known, r, answers, kind.side))[:, 0]
    shared_counts = (chunk.negatives != chunk.answer[:, None]) & (chunk.negatives != NONE)
    negatives = [
        pair for pair in ((shared_rows, shared_counts), (own_rows, chunk.own_negative[:, None] != NONE)) if pair[0]
    ]
    if negatives:
        scores, counts = torch.cat([score(rows) for rows, _ in negatives], 1), torch.cat([c for _, c in negatives], 1)
        losses = losses + chunk.weight * loss_of(positive, scores, counts)
    if wrong_relations:
        # Relations are compared by their whole scores, as `predict` and `extract` will.
        positive = oriented(model.score, known, r, answers, kind.side)[:, 0] if kind.is_routed else positive
        others = (Rows(other.__getitem__) for other in wrong_relations)
        scores = torch.cat([oriented(model.score, known, other, answers, kind.side) for other in others], 1)
        counts = chunk.negative_relations != chunk.relation[0]
        losses = losses + chunk.weight * counts.any() * loss_of(positive, scores, counts.expand_as(scores))

    for name in (name for name, rule in config.entities.items() if config.penalty_on(rule)):
        for rows in (known_rows, answer_rows):
            losses = losses + penalty(config, rows[name], model.is_complex).flatten(1).sum(-1)
    for name, rule in ((name, rule) for name, rule in config.relations.items() if config.penalty_on(rule)):
        each = penalty(config, relation[name], model.is_complex)
        if rule.table.components and kind.is_routed:
            losses = losses + each[component]
        else:
            losses = losses + (each * (r.weight > 0) if rule.table.components else each).sum()
    if config.tie_weight and kind.is_routed:
        losses = losses + config.tie_weight * (r.vector - r.vector[0]).square().sum(-1)[component]
    return losses.where(chunk.known != NONE, 0).sum()
