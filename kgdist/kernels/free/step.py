"""One training step of a free formula, by autograd."""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor

from kgdist.kernels.free.rows import oriented
from kgdist.kernels.reference.losses import penalty, query_loss
from kgdist.kernels.reference.update import Descent, update
from kgdist.kernels.spec import NONE, SHARED, Chunks, FreeFormula, Recipe, Rows, Tables


class Ledger:
    """Hands out copies of rows, and later applies the gradients that they have collected."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._lent: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def rows(self, index: Tensor) -> Rows:
        return Rows(partial(self._lend, index))

    def _lend(self, index: Tensor, name: str) -> Tensor:
        table = self._tables[name]
        index = index * 0 if name.startswith(SHARED) else index
        copy = table.index_select(0, index.flatten().clamp_min(0)).view(index.shape + table.shape[1:])
        if f"{name}_adagrad" in self._tables:
            self._lent[name].append((index, copy.requires_grad_()))
        return copy

    def settle(self, formula: FreeFormula, recipe: Recipe, vector_rate: float) -> None:
        for name, lent in self._lent.items():
            if not (used := [(index, copy.grad) for index, copy in lent if copy.grad is not None]):
                continue
            accumulators = self._tables[f"{name}_adagrad"]
            index, gradients = (torch.cat([part.flatten() for part in parts]) for parts in zip(*used, strict=True))
            if accumulators.dim() > 1:  # each component is a row of its own
                index = index[:, None] * accumulators.shape[1] + torch.arange(
                    accumulators.shape[1], device=index.device
                )
            rate = recipe.matrix_rate if self._tables[name].dim() > accumulators.dim() + 1 else vector_rate
            if name == "vector":
                update(self._tables, name, index, gradients, Descent(recipe.adagrad, rate, 0.0, recipe.max_norm))
            else:
                descent = Descent(recipe.adagrad, rate)
                update(self._tables, name, index, gradients, descent, partial(formula.constrain, name))


def train_step(formula: FreeFormula, recipe: Recipe, entities: Tables, relations: Tables, chunks: Chunks) -> float:
    """Update the tables by the gradient of the chunks' summed loss, and return that loss."""
    ledgers, total = (Ledger(entities), Ledger(relations)), 0.0
    for chunk in zip(*chunks, strict=True):
        loss = _chunk_loss(formula, recipe, *ledgers, Chunks(*chunk), "vector" in relations)
        loss.backward()  # now, while the chunk's work is in the cache
        total += loss.item()
    for ledger, rate in zip(ledgers, (recipe.entity_rate, recipe.relation_rate), strict=True):
        ledger.settle(formula, recipe, rate)
    return total


def _chunk_loss(
    formula: FreeFormula,
    recipe: Recipe,
    entities: Ledger,
    relations: Ledger,
    chunk: Chunks,
    has_relation_vectors: bool,
) -> Tensor:
    size, side = int((chunk.known != NONE).sum()), int(chunk.side[0])
    answer, rival, negatives = chunk.answer[:size, None], chunk.rival[:size, None], chunk.negatives[None]
    known, answers = entities.rows(chunk.known[:size, None]), entities.rows(answer)
    r, weight = relations.rows(chunk.relation[0]), chunk.weight[:size]
    if extra := formula.extra_margin(r):
        recipe = recipe._replace(margin=recipe.margin + extra)

    positive = oriented(formula.score, known, r, answers, side)[:, 0]
    wrong = [
        (rows, counts) for rows, counts in ((negatives, negatives != answer), (rival, rival != NONE)) if counts.any()
    ]
    losses = (positive[:, None] * 0 + oriented(formula.penalty, known, r, answers, side))[:, 0]
    if wrong:
        scores = [oriented(formula.score, known, r, entities.rows(rows), side) for rows, _ in wrong]
        losses = losses + weight * query_loss(
            recipe, positive, torch.cat(scores, 1), torch.cat([counts for _, counts in wrong], 1)
        )
    if others := [relations.rows(row) for row in chunk.rival_relations if row != chunk.relation[0]]:
        rivals = torch.cat([oriented(formula.score, known, other, answers, side) for other in others], 1)
        losses = losses + weight * query_loss(recipe, positive, rivals, torch.ones_like(rivals, dtype=torch.bool))
    loss = losses.sum()
    if recipe.penalty_weight:
        loss = loss + sum(penalty(recipe, rows.vector, formula.is_complex).sum() for rows in (known, answers))
        if has_relation_vectors:
            loss = loss + size * penalty(recipe, r.vector[r.weight > 0], formula.is_complex).sum()
    return loss
