"""What every set of kernels is given.

Shapes throughout the package: D floats a vector, R relation rows, M components a relation at most,
C queries a chunk, N negatives shared by a chunk.

A query is a triple with one end left out: its `known` entity, its relation, and the `side` that it asks for.
For a `Formula`, the kernels read these tables:

    entities    vector [rows, D]
    relations   vector [R, M, D]   weight [R, M], 0 where a component is unused
                matrix [R, D, D] or normal [R, D], in projected models only
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from math import inf
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from kgdist.arrays import NONE as NONE  # for padding, a missing negative, or no chosen component
from kgdist.losses.base import MASKED as MASKED
from kgdist.losses.base import Loss
from kgdist.optimizers.base import Optimizer
from kgdist.tables import Table
from kgdist.tables import Tables as Tables

Array = Any  # a tensor, or its NumPy view in the CPU kernels
Operator = Callable[[Tensor, Tensor, Tensor], Tensor]

MIN_SQUARED_DISTANCE = 1e-8  # keeps the gradient of the square root finite
TILT = 1e-3  # how far a translation may leave its plane for free


class Side(IntEnum):
    """The end of a triple that a query asks for. The value is the direction of travel along the relation."""

    TAIL = 1
    HEAD = -1


class Comparator(IntEnum):
    """How a query vector and a candidate give a score: their dot product, or minus a distance."""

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
        """The relation table that has its parameters."""
        return "normal" if self is Projection.PLANE else "matrix"


class Penalty(IntEnum):
    """The penalty on a vector: its squared length, or the sum of its elements' cubed moduli."""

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
    table: str = "vector"  # the relation table that the operator reads
    tie_weight: float = 0.0  # of the penalty |vector_m - vector_0|^2 on a query that is routed to component m

    @property
    def is_projected(self) -> bool:
        """Whether entities are mapped into each relation's own space."""
        return self.projection is not Projection.NONE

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


class ScoreFunction(Protocol):
    """Any score that torch can differentiate. It is given one relation at a time.

    The tables of `h` and `t` have two leading dimensions, which broadcast against each other.
    """

    @property
    def is_complex(self) -> bool:
        """Whether a vector is real parts and then imaginary ones."""

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """[n, m] how plausible each triple is."""

    def component_scores(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """[n, m, M] the score by each component alone, for queries that are routed to one."""

    def penalty(self, h: Rows, r: Rows, t: Rows) -> Tensor | float:
        """What is added to the loss of each true triple."""

    def extra_margin(self, r: Rows) -> float:
        """What a relation adds to the loss's margin."""


@dataclass(frozen=True)
class Selection:
    """A projected formula for ranking, in which each pair takes one component in place of their mixture.

    That is the live one whose `centre` [R, M, D] is nearest to the tail's `anchor` less the head's. Its score is
    lowered by the formula's tie penalty. `plain` gives the same scores, for kernels that lack this.
    """

    formula: Formula
    plain: ScoreFunction


class UpdateRule(NamedTuple):
    """How one table follows its gradients."""

    table: Table
    optimizer: Optimizer
    state: dict[str, str]  # the names of the tables with the optimiser's state, by its keys
    rate: float
    max_norm: float = inf  # of a row, after its update
    constraint: Callable[[Tensor], Tensor] | None = None  # applied last


class StepConfig(NamedTuple):
    """How scores become a loss, and gradients an update. Only the tables that have a rule are trained."""

    loss: Loss
    entities: dict[str, UpdateRule]
    relations: dict[str, UpdateRule]
    penalty: Penalty = Penalty.L2
    penalty_weight: float = 0.0
    # Of max(0, |e|^2 - 1) for a true triple's entities, after a matrix or before a plane, and of the tilt of
    # its relation vector out of a plane.
    projection_weight: float = 0.0
    tie_weight: float = 0.0  # see `Formula`

    def penalty_on(self, rule: UpdateRule) -> float:
        """The weight of the penalty on a table's rows."""
        return self.penalty_weight * rule.table.regularised


class Chunks(NamedTuple):
    """Training queries as int32 table rows. A short chunk ends in padding, where `known` is NONE.

    In a projected model the queries of a chunk have one relation, and under autograd also one side.
    """

    known: Array  # [chunks, C]
    relation: Array  # [chunks, C]
    side: Array  # [chunks, C]
    answer: Array  # [chunks, C]
    own_negative: Array  # [chunks, C] a negative of this query alone, or NONE
    component: Array  # [chunks, C] the only one to train, or NONE for the mixture
    weight: Array  # [chunks, C] float32, which multiplies the query's loss but not its penalties
    negatives: Array  # [chunks, N], which in a short chunk may end in NONE
    negative_relations: Array  # [chunks, K] negatives for the relation, under autograd only

    def batches(self, size: int) -> Iterator["Chunks"]:
        """The chunks, `size` at a time."""
        return (Chunks(*(array[first : first + size] for array in self)) for first in range(0, len(self.known), size))


class QueryVectors(NamedTuple):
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

    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        """Update the tables in place, step by step, and return the summed loss."""

    def prepare_queries(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> Any:
        """Prepare n queries for ranking. They are sorted by relation, and then by side."""

    def answer_scores(self, queries: Any, relations: Tables, answers: Tables) -> Tensor:
        """[n] the score of query i with row i of `answers`, by the arithmetic of `count_higher`."""

    def count_higher(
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
