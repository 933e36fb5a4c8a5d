"""What every set of kernels is given.

Shapes throughout the package: D floats a vector, R relation rows, M components a relation at most,
C queries a chunk, N negatives shared by a chunk.

    entities    vector [rows, D]   vector_adagrad [rows]
    relations   vector [R, M, D]   vector_adagrad [R, M]   weight [R, M], 0 where a component is unused
                matrix [R, D, D]   matrix_adagrad [R]      in projected models only
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

Tables = dict[str, Tensor]
Operator = Callable[[Tensor, Tensor, Tensor], Tensor]

NONE = -1  # in place of an entity: padding, or no rival
MASKED = -1e30  # the score of a negative that does not count
MIN_SQUARED_DISTANCE = 1e-8  # keeps the slope of the square root finite
ADAGRAD_EPSILON = 1e-10


class Side(IntEnum):
    """The end of a triple that a query asks for. The value is the direction of travel along the relation."""

    TAIL = 1
    HEAD = -1


class Comparator(IntEnum):
    DOT = 0
    L1 = 1
    L2 = 2
    SQUARED_L2 = 3


class Loss(IntEnum):
    MARGIN = 0
    SOFTMAX = 1
    SELF_ADVERSARIAL = 2


class Penalty(IntEnum):
    L2 = 0
    N3 = 1


@dataclass(frozen=True)
class Formula:
    """score = log sum_m weight_m exp(comparator(operator(known P, vector_m, side), candidate P))

    P is the relation's matrix if `projected`, else the identity. With one component the sum drops out.
    """

    operator: Operator
    comparator: Comparator
    projected: bool = False


class Recipe(NamedTuple):
    """How scores become a loss, and gradients an update."""

    loss: Loss
    margin: float
    temperature: float
    penalty: Penalty
    penalty_weight: float
    adagrad: bool
    entity_rate: float
    relation_rate: float
    matrix_rate: float
    max_norm: float  # infinite for no limit


class Chunks(NamedTuple):
    """Training queries as int32 table rows. A short chunk ends in padding, where `known` is NONE.

    In a projected model the queries of a chunk have one relation.
    """

    known: np.ndarray  # [chunks, C]
    relation: np.ndarray  # [chunks, C]
    side: np.ndarray  # [chunks, C]
    answer: np.ndarray  # [chunks, C]
    rival: np.ndarray  # [chunks, C] a negative of this query alone, or NONE
    negatives: np.ndarray  # [chunks, N]


class Queries(NamedTuple):
    """Queries to rank candidates for, sorted by relation."""

    vectors: Tensor  # [n, M, D] the operator's result
    relation: Tensor  # [n]


class KnownAnswers(NamedTuple):
    """The entities that answer query i in some split are `entities[start[i]:stop[i]]`, ascending."""

    start: np.ndarray
    stop: np.ndarray
    entities: np.ndarray


class Kernels(Protocol):
    """The work of one formula on one device."""

    def train(self, recipe: Recipe, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int) -> float:
        """Update the tables in place, step by step, and return the summed loss."""

    def answer_scores(self, queries: Queries, relations: Tables, answers: Tensor) -> Tensor:
        """Score query i against answers[i], by the arithmetic of `count_rivals`: [n, D] -> [n]."""

    def count_rivals(
        self,
        queries: Queries,
        relations: Tables,
        answer_scores: Tensor,
        candidates: Tensor,
        first_id: int,
        known: KnownAnswers,
    ) -> Tensor:
        """Count the candidates [m, D], entities `first_id` onwards, that beat each answer; a tie is half.

        Returns float64 [n, 2]: over all candidates, and over the known answers among them.
        A query that met a score that is not finite gets NaN.
        """
