"""What every set of kernels is given.

Shapes throughout the package: D floats a vector, R relation rows, M components a relation at most,
C queries a chunk, N negatives shared by a chunk.

    entities    vector [rows, D]   vector_adagrad [rows]
    relations   vector [R, M, D]   vector_adagrad [R, M]   weight [R, M], 0 where a component is unused
                matrix [R, D, D] or normal [R, D], with `_adagrad` [R], in projected models only

A `FreeFormula` may have other tables. A table is trained if it has `_adagrad` beside it, except for rows where
that is negative, which are frozen. A relation table whose name starts with `shared_` has one row, which serves
all relations.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from kgdist.arrays import NONE as NONE  # for padding, no rival, or no chosen component

Array = Any  # a tensor, or its NumPy view in the CPU kernels
Tables = dict[str, Tensor]
Operator = Callable[[Tensor, Tensor, Tensor], Tensor]

SHARED = "shared_"
MASKED = -1e30  # the score of a negative that does not count
MIN_SQUARED_DISTANCE = 1e-8  # keeps the slope of the square root finite
ADAGRAD_EPSILON = 1e-10
TILT = 1e-3  # how far a translation may leave its plane for free


class Side(IntEnum):
    """The end of a triple that a query asks for. The value is the direction of travel along the relation."""

    TAIL = 1
    HEAD = -1


class Comparator(IntEnum):
    DOT = 0
    L1 = 1
    L2 = 2
    SQUARED_L2 = 3
    MODULUS = 4  # the summed moduli of the differences of complex numbers


class Projection(IntEnum):
    """How entities get into a relation's space."""

    NONE = 0
    MATRIX = 1  # e P
    PLANE = 2  # e - (w . e) w, for a unit normal w

    @property
    def table(self) -> str:
        return "normal" if self is Projection.PLANE else "matrix"


class Loss(IntEnum):
    MARGIN = 0
    SOFTMAX = 1
    SELF_ADVERSARIAL = 2


class Penalty(IntEnum):
    L2 = 0
    N3 = 1


@dataclass(frozen=True)
class Formula:
    """score = log sum_m weight_m exp(comparator(operator(projection(known), vector_m, side), projection(candidate)))

    With one component the sum drops out.
    """

    operator: Operator
    comparator: Comparator
    projection: Projection = Projection.NONE
    table: str = "vector"  # the relation table that the operator reads. Only `vector` is penalised and clipped.

    @property
    def is_projected(self) -> bool:
        return self.projection is not Projection.NONE

    @property
    def trained_tables(self) -> list[str]:
        return [self.table, self.projection.table][: 1 + self.is_projected]

    def vectors(self, relations: Tables) -> Tensor:
        """[R, M, width] a view of the operator's table."""
        return relations[self.table].view(*relations["weight"].shape, -1)


class Rows:
    """Some rows of named tables, as attributes. A table is fetched when it is first asked for."""

    def __init__(self, fetch: Callable[[str], Tensor]) -> None:
        self._fetch = fetch

    def __getattr__(self, name: str) -> Tensor:
        value = self.__dict__[name] = self._fetch(name)
        return value


class FreeFormula(Protocol):
    """Any score that torch can differentiate. It is given one relation at a time.

    The tables of `h` and `t` have two leading dimensions, which broadcast against each other.
    """

    @property
    def is_complex(self) -> bool: ...

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor: ...

    def penalty(self, h: Rows, r: Rows, t: Rows) -> Tensor | float:
        """What is added to the loss of each true triple."""

    def extra_margin(self, r: Rows) -> float: ...

    def constrain(self, name: str, rows: Tensor) -> Tensor:
        """What the rows [n, width] of a table become after an update."""


@dataclass(frozen=True)
class Selection:
    """A projected formula for ranking, in which each pair takes one component in place of their mixture.

    That is the live one whose `centre` [R, M, D] is nearest to the tail's `anchor` less the head's. Its score is
    lowered by tie_weight |vector_m - vector_0|^2. `plain` gives the same scores, for kernels that lack this.
    """

    formula: Formula
    tie_weight: float
    plain: FreeFormula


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
    # Of max(0, |e|^2 - 1) for a true triple's entities, after a matrix or before a plane, and of the tilt of
    # its relation vector out of a plane.
    projection_weight: float = 0.0
    tie_weight: float = 0.0  # of |vector_m - vector_0|^2, for a query's chosen component m


class Chunks(NamedTuple):
    """Training queries as int32 table rows. A short chunk ends in padding, where `known` is NONE.

    In a projected model the queries of a chunk have one relation, and in a free one also one side.
    """

    known: Array  # [chunks, C]
    relation: Array  # [chunks, C]
    side: Array  # [chunks, C]
    answer: Array  # [chunks, C]
    rival: Array  # [chunks, C] a negative of this query alone, or NONE
    component: Array  # [chunks, C] the only one to train, or NONE for the mixture
    weight: Array  # [chunks, C] float32, which multiplies the query's loss but not its penalties
    negatives: Array  # [chunks, N]
    rival_relations: Array  # [chunks, K] negatives for the relation, in free formulas only

    def steps(self, size: int) -> Iterator["Chunks"]:
        return (Chunks(*(array[first : first + size] for array in self)) for first in range(0, len(self.known), size))


class Queries(NamedTuple):
    """A `Formula`'s queries to rank candidates for, sorted by relation."""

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

    def ask(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> Any:
        """Prepare n queries for ranking. They are sorted by relation, and then by side."""

    def answer_scores(self, queries: Any, relations: Tables, answers: Tables) -> Tensor:
        """[n] the score of query i with row i of `answers`, by the arithmetic of `count_rivals`."""

    def count_rivals(
        self,
        queries: Any,
        relations: Tables,
        answer_scores: Tensor,
        candidates: Tables,
        first_id: int,
        known: KnownAnswers,
    ) -> Tensor:
        """Count the candidates, entities `first_id` onwards, that beat each answer; a tie is half.

        Returns float64 [n, 2]: over all candidates, and over the known answers among them.
        A query that met a score that is not finite gets NaN.
        """
