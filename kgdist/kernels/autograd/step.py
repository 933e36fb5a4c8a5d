"""One training step of any `ScoreFunction`, by autograd."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from kgdist.kernels.autograd.rows import oriented
from kgdist.kernels.reference.penalties import penalty
from kgdist.kernels.reference.update import unless_frozen, update
from kgdist.kernels.spec import NONE, Chunks, Rows, ScoreFunction, StepConfig, Tables, UpdateRule


class RowGradients:
    """Hands out copies of rows that collect gradients, and later applies those to the tables."""

    def __init__(self, tables: Tables, rules: dict[str, UpdateRule]) -> None:
        self._tables, self._rules = tables, rules
        self._copies: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def rows(self, index: Tensor) -> Rows:
        """The rows at an index of any shape."""
        return Rows(partial(self._copy, index))

    def _copy(self, index: Tensor, name: str) -> Tensor:
        table = self._tables[name]
        index = index.clamp_max(0) if len(table) == 1 else index  # one row serves all
        copy = table.index_select(0, index.flatten().clamp_min(0)).view(index.shape + table.shape[1:])
        if name in self._rules:
            self._copies[name].append((index, copy.requires_grad_()))
        return copy

    def apply(self) -> None:
        """Update each table that has collected gradients."""
        for name, copies in self._copies.items():
            if used := [(index, copy.grad) for index, copy in copies if copy.grad is not None]:
                rule = self._rules[name]
                index, gradients = (torch.cat([part.flatten() for part in parts]) for parts in zip(*used, strict=True))
                if rule.table.components:  # each is a row of its own
                    count = self._tables[name].shape[1]
                    index = index[:, None] * count + torch.arange(count, device=index.device)
                index = index if rule.table.shared else unless_frozen(self._tables, name, rule, index)
                update(self._tables, name, index, gradients, rule)


def train_step(model: ScoreFunction, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks) -> float:
    """Update the tables by the gradient of the chunks' summed loss, and return that loss."""
    collectors, total = (RowGradients(entities, config.entities), RowGradients(relations, config.relations)), 0.0
    for chunk in zip(*chunks, strict=True):
        loss = _chunk_loss(model, config, *collectors, Chunks(*chunk))
        loss.backward()  # now, while the chunk's work is in the cache
        total += loss.item()
    for collector in collectors:
        collector.apply()
    return total


def _chunk_loss(
    model: ScoreFunction, config: StepConfig, entities: RowGradients, relations: RowGradients, chunk: Chunks
) -> Tensor:
    size, side = int((chunk.known != NONE).sum()), int(chunk.side[0])
    answer, own, shared = chunk.answer[:size, None], chunk.own_negative[:size, None], chunk.negatives[None]
    known, answers = entities.rows(chunk.known[:size, None]), entities.rows(answer)
    r, weight = relations.rows(chunk.relation[0]), chunk.weight[:size]
    component = chunk.component[:size].long() if chunk.component[0] != NONE else None  # a relation is routed, or not
    loss_of = replace(config.loss, margin=config.loss.margin + model.extra_margin(r))

    def score(candidates: Rows) -> Tensor:
        if component is None:
            return oriented(model.score, known, r, candidates, side)
        scores = oriented(model.component_scores, known, r, candidates, side)
        return scores.take_along_dim(component[:, None, None], -1)[..., 0]

    positive = score(answers)[:, 0]
    negatives = [(rows, counts) for rows, counts in ((shared, shared != answer), (own, own != NONE)) if counts.any()]
    losses = (positive[:, None] * 0 + oriented(model.penalty, known, r, answers, side))[:, 0]
    if negatives:
        scores = torch.cat([score(entities.rows(rows)) for rows, _ in negatives], 1)
        losses = losses + weight * loss_of(positive, scores, torch.cat([counts for _, counts in negatives], 1))
    if others := [relations.rows(row) for row in chunk.negative_relations if row != chunk.relation[0]]:
        # Relations are compared by their whole scores, as `predict` and `extract` will.
        positive = positive if component is None else oriented(model.score, known, r, answers, side)[:, 0]
        scores = torch.cat([oriented(model.score, known, other, answers, side) for other in others], 1)
        losses = losses + weight * loss_of(positive, scores, torch.ones_like(scores, dtype=torch.bool))
    loss = losses.sum()

    for name in (name for name, rule in config.entities.items() if config.penalty_on(rule)):
        loss = loss + sum(penalty(config, getattr(rows, name), model.is_complex).sum() for rows in (known, answers))
    for name, rule in ((name, rule) for name, rule in config.relations.items() if config.penalty_on(rule)):
        if rule.table.components and component is not None:
            loss = loss + penalty(config, getattr(r, name)[component], model.is_complex).sum()
        else:
            used = getattr(r, name)[r.weight > 0] if rule.table.components else getattr(r, name)
            loss = loss + size * penalty(config, used, model.is_complex).sum()
    if config.tie_weight and component is not None:
        loss = loss + config.tie_weight * (r.vector[component] - r.vector[0]).square().sum()
    return loss
