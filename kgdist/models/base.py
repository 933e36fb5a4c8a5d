"""What a model has to say about itself. `docs/extending.md` shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from kgdist.config import Config, Settings
from kgdist.errors import KgdistError
from kgdist.kernels.autograd.pairs import dot, similarity
from kgdist.kernels.spec import Comparator, Formula, Rows, ScoreFunction, Selection
from kgdist.models.mixture.components import Rule
from kgdist.tables import Table, Tables

__all__ = ["Declarations", "Initializer", "Model", "RelationStatistics", "Stage", "Table", "Training", "dot"]

type Declarations = Mapping[str, Table | Tensor]  # by name; a bare tensor is a trained table

# Of that table, and of the rows [n] of relations, of wrong ones, and of paths [n, 3] -> [n].
type PathLosses = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

SMALL_GRAPH = 50_000  # triples
SYMMETRIC_SHARE = 0.5
TRIPLES_PER_LOOP = 20


class RelationStatistics(NamedTuple):
    """Counts over train for each relation row. Each is [R]."""

    triples: np.ndarray
    mirrored: np.ndarray  # triples (h, r, t) that have (t, r, h) beside them
    loops: np.ndarray  # triples (h, r, h)

    @property
    def has_few_loops(self) -> np.ndarray:
        """[R] whether an entity is rarely in the relation with itself."""
        return TRIPLES_PER_LOOP * self.loops < self.triples

    @property
    def is_symmetric(self) -> np.ndarray:
        """[R] whether the relation mostly holds in both directions, between different entities."""
        return (self.mirrored > SYMMETRIC_SHARE * self.triples) & self.has_few_loops


class Graph(NamedTuple):
    """What a model's defaults may go by."""

    entities: int
    triples: int  # in train
    joined_share: Callable[[], float]  # of the triples whose entities another triple joins, such as an inverse one

    @property
    def is_small(self) -> bool:
        """Whether an epoch has so few steps that many are needed."""
        return self.triples < SMALL_GRAPH


class Training(Protocol):
    """What a stage may do to the parameters between epochs, wherever they are."""

    def update_entities(self, change: Callable[[Tables], None]) -> None:
        """Let a function change the entity tables in place, a partition at a time."""

    def revise(self, rule: Rule) -> None:
        """Let a rule change each relation's components, going by a sample of its triples."""

    def train_paths(self, losses: PathLosses, epoch: int) -> None:
        """Train the relation table `vector` on an epoch's sample of the paths that join the ends of triples."""


class Stage(NamedTuple):
    """Some epochs of one model. Its hooks are given the number of the epoch, from 1."""

    model: "Model"
    epochs: int
    before_epoch: Callable[[int, Training], None] = lambda epoch, training: None
    after_epoch: Callable[[int, Training], None] = lambda epoch, training: None


class Initializer:
    """Makes the first values of tables that have `rows` rows. Each method takes the shape of one row."""

    def __init__(self, rows: int, scale: float, rng: np.random.Generator, fan: np.ndarray | None = None) -> None:
        self.rows, self._scale, self._rng = rows, scale, rng
        # For relations, [rows]: tails per head plus heads per tail, in train.
        self.fan = torch.full((rows,), 2.0) if fan is None else torch.tensor(fan, dtype=torch.float32)

    def random(self, *shape: int) -> Tensor:
        """Normal numbers whose standard deviation is `model.init_scale`."""
        return torch.from_numpy(self._rng.standard_normal((self.rows, *shape), dtype=np.float32)).mul_(self._scale)

    def angles(self, *shape: int) -> Tensor:
        """Uniform numbers between -pi and pi."""
        return torch.from_numpy(self._rng.uniform(-np.pi, np.pi, (self.rows, *shape))).float()

    def full(self, value: float, *shape: int) -> Tensor:
        """One value everywhere."""
        return torch.full((self.rows, *shape), value, dtype=torch.float32)

    def identity(self, dim: int) -> Tensor:
        """An identity matrix [dim, dim] in each row."""
        return torch.diag_embed(self.full(1, dim))

    def shared(self) -> "Initializer":
        """The initializer for a table whose single row serves all relations."""
        return Initializer(min(self.rows, 1), self._scale, self._rng)


class Model(ABC):
    """A model is its tables and its score. It trains by autograd, unless it is a `FusedModel`.

    In the methods that take `h`, `r` and `t`, each table is an attribute of those. `r` is one relation, so its tables
    have the shape of a row. The entities' have two leading axes, which broadcast against each other to [n, m].
    """

    name: ClassVar[str]  # by default, the class's own in lower case
    # In place of the defaults of `Config`. Autograd pays dearly for negatives and for ranking.
    defaults: ClassVar[Settings] = {
        "model.dim": 50,
        "negatives.count": 64,
        "batch_size": 2000,
        "epochs": 15,
        "validation.limit": 1000,
    }
    uses: ClassVar[tuple[str, ...]] = ("model.distance",)  # those of `config.OPTIONAL_SETTINGS` that it reads
    is_complex: ClassVar[bool] = False  # whether a vector is real parts and then imaginary ones
    revised_on: ClassVar[str] = "vector"  # the entity table whose rows a revision's sample holds
    # Training routes faster if `route` is the centre nearest to tail + sign * head in that table, and this is the sign.
    centre_sign: ClassVar[int | None] = None
    chosen: frozenset[str] = frozenset()  # the settings that are no defaults

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__).lower()  # a run must not open as the parent model

    def __init__(self, config: Config) -> None:
        self.config, self.dim = config.model, config.model.dim
        self.constraint_weight = config.penalty.constraints
        self.whole_config = config
        if self.is_complex and self.dim % 2:
            raise KgdistError(f"{self.name} needs an even --dim, two floats to a number, and got {self.dim}.")

    @classmethod
    def defaults_for(cls, settings: Settings) -> Settings:
        """The defaults that go with the user's settings."""
        return cls.defaults

    def graph_defaults(self, graph: Graph) -> Settings:
        """In place of `defaults`, once the graph is known. The rate falls whatever `epochs` a user asks for."""
        epochs = self.defaults.get("epochs", Config().epochs if graph.is_small else 24)
        falling = {
            "optimizer.decay": 0.75,
            "optimizer.decay_after": max(epochs - 12, epochs // 2),
            "optimizer.floor": 0.05,
        }
        return {"epochs": epochs} | ({} if "optimizer.decay" in self.defaults else falling)

    # The tables and the mathematics.

    def entity_tables(self, start: Initializer) -> Declarations:
        """The tables with a row for each entity. One must be `vector` [rows, D]."""
        return {"vector": Table(start.random(self.dim), regularised=True)}

    def relation_tables(self, start: Initializer) -> Declarations:
        """The tables with a row for each relation. By default that is `vector` [R, 1, D], of one component."""
        return {"vector": Table(start.random(1, self.dim), components=True, regularised=True)}

    @abstractmethod
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """[n, m] how plausible each triple is. Higher is better."""

    def penalty(self, h: Rows, r: Rows, t: Rows) -> Tensor | float:
        """[n, 1] what is added to the loss of each true triple."""
        return 0.0

    def extra_margin(self, r: Rows) -> float:
        """What a relation adds to the loss's margin."""
        return 0.0

    def constrain(self, name: str, rows: Tensor) -> Tensor:
        """What the rows [n, width] of any trained table become after an update, and after its own `constraint`."""
        return rows

    def distance(self, a: Tensor, b: Tensor) -> Tensor:
        """[..., D], [..., D] -> [...] the distance of the setting `model.distance`."""
        return -similarity(self.comparator, a, b)

    @property
    def comparator(self) -> Comparator:
        """The setting `model.distance`, as the kernels take it."""
        return Comparator[self.config.distance.upper()]

    @property
    def training_formula(self) -> Formula | ScoreFunction:
        """What the training kernels are given."""
        return self

    @property
    def ranking_formula(self) -> Formula | Selection | ScoreFunction:
        """What the ranking kernels are given."""
        return self

    # The course of training.

    def stages(self, epochs: int) -> list[Stage]:
        """What is trained, in order. The last stage is this model, for that many epochs."""
        return [Stage(self, epochs)]

    def warm_stages(self, epochs: int) -> list[Stage]:
        """The stages of a run that starts from an older one."""
        return [Stage(self, epochs)]

    def own_entity_negatives(self, relations: Tables, statistics: RelationStatistics) -> np.ndarray:
        """[R] the relations whose queries have their own entity as one more negative."""
        return self.whole_config.negatives.own_entity & statistics.has_few_loops & ~statistics.is_symmetric

    def metrics(self, relations: Tables) -> dict[str, float]:
        """More figures for each epoch's line in metrics.jsonl."""
        return {}

    # Components. A model that is no mixture has one for each relation.

    def component_scores(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """[n, m, M] the score by each component alone."""
        return self.score(h, r, t)[..., None]

    def explain(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """[n, m, M] how well each component fits. The highest is the one that the triple belongs to."""
        return self.score(h, r, t)[..., None]

    def route(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """[n, m] the component that each triple belongs to."""
        return self.explain(h, r, t).argmax(-1)

    def routed(self, relations: Tables) -> Tensor | None:
        """[R] the relations whose triples each train one component alone, which `route` names."""
        return None

    def revision(self, epoch: int, statistics: RelationStatistics) -> Rule | None:
        """The rule by which the relation store creates and removes components after an epoch, if one is due."""
        return None

    def birth_chance(self, statistics: RelationStatistics) -> Callable[[Rows, Rows, Rows], Tensor] | None:
        """If the rule needs it, a function for the chance [n, m] that a triple opens a new component."""
        return None
