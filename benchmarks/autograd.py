"""The baseline on a GPU: a training step in plain PyTorch autograd, in the manner of PyTorch-BigGraph's GPU trainer.

Rows are looked up with sparse gradients, each chunk's score matrix is written out, and a row-wise Adagrad follows.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding

from kgdist.kernels.reference.scoring import score_own, score_shared
from kgdist.kernels.spec import MASKED, Chunks, Formula, StepConfig, Tables
from kgdist.optimizers.adagrad import EPSILON


class Autograd:
    """Trains like `Kernels`, for softmax with no penalty or projection."""

    def __init__(self, formula: Formula, compiled: bool) -> None:
        self._formula = formula
        self._loss: Callable[..., Tensor] = torch.compile(self._softmax, dynamic=False) if compiled else self._softmax

    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        total = chunks.weight.new_zeros(())
        for step in chunks.batches(chunks_per_step):
            points, vectors = (
                tables["vector"].detach().flatten(1).requires_grad_() for tables in (entities, relations)
            )
            known, answers, negatives = (
                embedding(i, points, sparse=True) for i in (step.known, step.answer, step.negatives)
            )
            own = embedding(step.relation, vectors, sparse=True).unflatten(-1, relations["vector"].shape[1:])
            is_answer = step.negatives[:, None] == step.answer[..., None]
            loss = self._loss(known, own, relations["weight"][step.relation], step.side, answers, negatives, is_answer)
            loss.backward()
            _adagrad(entities, points.grad, config.entities["vector"].rate)
            _adagrad(relations, vectors.grad, config.relations["vector"].rate)
            total += loss.detach()
        return total.item()

    def _softmax(
        self,
        known: Tensor,
        vectors: Tensor,
        weights: Tensor,
        side: Tensor,
        answers: Tensor,
        negatives: Tensor,
        is_answer: Tensor,
    ) -> Tensor:
        queries = self._formula.operator(known[:, :, None], vectors, side[:, :, None, None])
        positive = score_own(self._formula.comparator, queries, weights, answers)
        scores = score_shared(self._formula.comparator, queries, weights, negatives).masked_fill(is_answer, MASKED)
        return (torch.logaddexp(positive, scores.logsumexp(-1)) - positive).sum()


def _adagrad(tables: Tables, sparse: Tensor, rate: float) -> None:
    sparse = sparse.coalesce()
    rows, gradients = sparse.indices()[0], sparse.values().unflatten(-1, tables["vector"].shape[1:])
    tables["vector_adagrad"].index_add_(0, rows, gradients.square().mean(-1))
    scale = tables["vector_adagrad"][rows].sqrt() + EPSILON
    tables["vector"].index_add_(0, rows, gradients / scale[..., None], alpha=-rate)
