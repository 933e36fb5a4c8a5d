"""Sm2r, the text model of Weston et al. (2013): score(mention, r) = (W' phi(mention)) . v_r"""

from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

DIM = 50
MARGIN = 1.0
BATCH = 32
LEARNING_RATE = 0.01
MENTIONS_AT_ONCE = 1 << 14


class Sm2r:
    """A vector for each feature (`words`) and for each relation."""

    def __init__(self, mentions: list[list[str]], relations: int, rng: np.random.Generator) -> None:
        """A mention is a list of features. Those that `mentions` lack will count for nothing."""
        self._index = {feature: row for row, feature in enumerate(dict.fromkeys(chain.from_iterable(mentions)))}
        self.words, self.relations = (
            torch.tensor(rng.normal(0, 1 / DIM, (rows, DIM)), dtype=torch.float32)
            for rows in (len(self._index), relations)
        )

    def fit(self, mentions: list[list[str]], labels: np.ndarray, epochs: int, rng: np.random.Generator) -> None:
        """Each true (mention, relation) must beat another mention with a wrong relation, by the margin.

        Comparing across mentions, and not only within one, is what lets all predictions be ranked in one list.
        """
        encoded, count = self._encode(mentions), len(self.relations)
        for _ in range(epochs):
            for batch in np.array_split(rng.permutation(len(labels)), -(-len(labels) // BATCH)):
                both = np.concatenate([batch, rng.integers(len(labels), size=len(batch))])
                shift = np.concatenate([0 * batch, rng.integers(1, count, size=len(batch))])
                rows, offsets = self._bags([encoded[i] for i in both])
                used, position = rows.unique(return_inverse=True)
                words, relations = self.words[used].requires_grad_(), self.relations.clone().requires_grad_()
                scores = embedding_bag(position, words, offsets, mode="sum") * relations[(labels[both] + shift) % count]
                true, wrong = scores.sum(-1).chunk(2)
                gradients = torch.autograd.grad((MARGIN + wrong - true).relu().sum(), (words, relations))
                self.words[used] = (self.words[used] - LEARNING_RATE * gradients[0]).renorm(2, 0, 1)
                self.relations = (self.relations - LEARNING_RATE * gradients[1]).renorm(2, 0, 1)

    def scores(self, mentions: list[list[str]]) -> np.ndarray:
        """[mentions, relations]"""
        parts = []
        for first in range(0, len(mentions), MENTIONS_AT_ONCE):
            rows, offsets = self._bags(self._encode(mentions[first : first + MENTIONS_AT_ONCE]))
            parts.append(embedding_bag(rows, self.words, offsets, mode="sum") @ self.relations.T)
        return torch.cat(parts).numpy()

    def _encode(self, mentions: list[list[str]]) -> list[list[int]]:
        return [[self._index[feature] for feature in mention if feature in self._index] for mention in mentions]

    def _bags(self, encoded: list[list[int]]) -> tuple[Tensor, Tensor]:
        offsets = [*accumulate(map(len, encoded[:-1]), initial=0)]
        return torch.tensor(list(chain.from_iterable(encoded)), dtype=torch.long), torch.tensor(offsets)
