"""The settings of a run. A model replaces some of the defaults here with its own."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kgdist.errors import KgdistError, unknown

Settings = dict[str, Any]  # by dotted key, such as "model.dim"

MOST = 2**31 - 1  # the kernels count in 32 bits
IF_USED = "if_used."  # before a key, makes it count only for the models that use it
# Only some models or losses read these, and they say so in `uses`. The others refuse them.
OPTIONAL_SETTINGS = (
    *("model.distance", "model.pretrain_epochs", "model.max_components", "model.form", "model.birth_interval"),
    *("model.concentration", "model.weights", "model.variances", "model.clustering", "model.alpha", "model.slices"),
    *("model.similarity", "model.scales", "penalty.constraints", "loss.temperature", "optimizer.matrix_scale"),
)


class Section(BaseModel):
    """A group of settings, which cannot be changed and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelConfig(Section):
    """The settings `model.*`. A model may have more of its own, which its `defaults` name."""

    model_config = ConfigDict(extra="allow")

    name: str = Field("transg", description="The model: a name, or `package.module:Class`.")
    dim: int = Field(100, gt=0, le=2**20, description="Floats in an entity's vector.")
    distance: Literal["l1", "l2", "squared_l2"] = Field("l2", description="For models that have one.")
    reciprocal: bool = Field(False, description="Give each relation a second set of parameters to find heads.")
    init_scale: float = Field(0.1, ge=0, description="Standard deviation of the first vectors' elements.")
    max_norm: float | None = Field(None, gt=0, description="Clip vectors to this length after each update.")
    pretrain_epochs: int = Field(
        20, ge=0, le=MOST, description="Epochs of each stage before the last, in TransR and CTransR."
    )
    max_components: int = Field(
        4, gt=0, le=1024, description="The most components (TransG) or clusters (CTransR) of a relation."
    )
    form: Literal["default", "paper", "program"] = Field("default", description="TransG: how components are born.")
    birth_interval: int = Field(2, gt=0, le=MOST, description="TransG: epochs between births and new weights.")
    concentration: float = Field(0.05, gt=0, description="TransG's paper and program forms: beta.")
    weights: Literal["counts", "gradient"] = Field("counts", description="TransG: how the weights are learned.")
    variances: Literal["fixed", "learned"] = Field("fixed", description="TransG: the entities' variances.")
    clustering: Literal["clouds", "affinity"] = Field("clouds", description="CTransR: how offsets are clustered.")
    scales: bool = Field(False, description="TransG: each component also scales the head, element by element.")
    alpha: float = Field(0.01, ge=0, description="CTransR: the weight of a cluster's distance from its relation.")
    slices: int = Field(4, gt=0, le=2**16, description="SLM and NTN: hidden units.")
    similarity: Literal["kl", "likelihood"] = Field("kl", description="KG2E: how two Gaussians are compared.")


class LossConfig(Section):
    """The settings `loss.*`."""

    name: str = Field("softmax", description="The loss.")
    margin: float | None = Field(
        None, description="By default 0 for softmax (taken off the true score), 1 for margin, else 6."
    )
    temperature: float = Field(1.0, gt=0, description="How strongly self-adversarial favours hard negatives.")


class NegativesConfig(Section):
    """The settings `negatives.*`."""

    kind: Literal["shared", "filtered"] = Field(
        "shared", description="Many for a whole chunk, or one for each triple that is no training triple."
    )
    count: int = Field(400, gt=0, le=MOST, description="Shared negatives for each chunk.")
    chunk_size: int = Field(200, gt=0, le=MOST, description="Queries in a chunk.")
    side: Literal["unif", "bern"] = Field("bern", description="How a filtered negative's side is drawn.")
    own_entity: bool = Field(
        False, description="A query's own entity is a negative too, unless its relation is symmetric or has loops."
    )
    by_type: bool = Field(False, description="Draw negatives of the answer's entity type only.")
    relations: int = Field(
        0, ge=0, le=2**16, description="Wrong relations for each chunk as well, as `kgdist extract` needs."
    )

    @property
    def sides(self) -> int:
        """The queries that a triple gives in an epoch."""
        return 1 if self.kind == "filtered" else 2


class OptimizerConfig(Section):
    """The settings `optimizer.*`."""

    name: str = Field("adagrad", description="The optimiser. Adagrad keeps one number for each row.")
    learning_rate: float = Field(
        0.4, ge=0, description="For gradients summed over the batch. By default 0.07 under L1, 0.003 for SGD."
    )
    decay: float = Field(
        1.0, gt=0, le=1, description="Multiplies the rate at each epoch of a stage after `decay_after`."
    )
    decay_after: int = Field(10, ge=0, le=MOST, description="Epochs at the full rate.")
    floor: float = Field(0.0, ge=0, le=1, description="The share of the rate below which it does not fall.")
    relation_scale: float = Field(1.0, ge=0, description="Multiplies the rate for relation vectors.")
    worker_exponent: float = Field(
        0.0, ge=0, le=1, description="That rate is also multiplied by the workers to this power, but at most by 8."
    )
    matrix_scale: float = Field(0.02, ge=0, description="Multiplies the rate for relation matrices.")


class PenaltyConfig(Section):
    """The settings `penalty.*`."""

    name: Literal["l2", "n3"] = Field("l2", description="The penalty on the vectors of each query.")
    weight: float = Field(0.0, ge=0, description="Its weight.")
    constraints: float = Field(0.0, ge=0, description="The weight of the soft constraints of TransH and TransR.")
    smoothness: float = Field(
        0.0, ge=0, lt=1, description="SSE: the share of the way that each epoch moves an entity to its type's mean."
    )


class ValidationConfig(Section):
    """The settings `validation.*`."""

    every: int = Field(5, ge=0, le=MOST, description="Epochs between validations; 0 for none.")
    limit: int = Field(5000, gt=0, le=MOST, description="The most validation triples to rank, a seeded sample.")
    relations: list[str] = Field([], description="Rank only the triples of these relations.")
    side: Literal["head", "tail"] | None = Field(None, description="Go by the ranks of this side alone.")
    metric: Literal["mrr", "hits_at_10", "accuracy"] = Field("mrr", description="What picks the best epoch.")
    patience: int = Field(
        4, ge=0, le=MOST, description="Stop after this many validations without a gain; 0 never stops."
    )


class CheckpointConfig(Section):
    """The settings `checkpoint.*`."""

    every: int | None = Field(
        None, gt=0, le=MOST, description="Epochs between checkpoints; by default as few as keep their cost under 4%."
    )
    minutes: float = Field(10, ge=0, description="Also save within an epoch, this long after the last checkpoint.")


class WarmConfig(Section):
    """The settings `warm.*`, for a run that starts from an older one."""

    run: str | None = Field(None, description="An older run to start from, as `--init-from` does.")
    freeze: bool = Field(False, description="Leave all that comes from it unchanged, and train only what is new.")
    allow_drop: bool = Field(False, description="Go on even if the new data lacks most of its entities or relations.")


class MemoryConfig(Section):
    """The settings `memory.*`."""

    worker_mb: float | None = Field(
        None,
        gt=0,
        le=MOST,
        description="The memory that a worker plans for; by default its share of the host or container.",
    )
    entities_mb: float | None = Field(
        None,
        gt=0,
        le=MOST,
        description="Cap on a worker's resident entity vectors. The rest wait on disk, or on a GPU's host.",
    )
    triples_mb: float = Field(1024, ge=0, le=MOST, description="Keep the decoded training triples if they fit in this.")
    spill_dir: str | None = Field(None, description="Where partitions wait; by default the temporary folder.")


class Config(Section):
    """All the settings of a run."""

    model: ModelConfig = ModelConfig()
    epochs: int = Field(50, gt=0, le=MOST, description="Epochs of the model's last stage.")
    batch_size: int = Field(1000, gt=0, le=MOST, description="Triples in a worker's step, rounded up to whole chunks.")
    seed: int = Field(0, ge=0, description="Fixes all randomness.")
    adapt: bool = Field(True, description="Fit the settings that you leave open to the graph and the device.")
    loss: LossConfig = LossConfig()
    negatives: NegativesConfig = NegativesConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    penalty: PenaltyConfig = PenaltyConfig()
    validation: ValidationConfig = ValidationConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    memory: MemoryConfig = MemoryConfig()
    warm: WarmConfig = WarmConfig()
    workers: int = Field(1, gt=0, le=4096, description="Processes to start. Under torchrun, its ranks are the workers.")
    threads: int | None = Field(
        None, gt=0, le=4096, description="Threads for each worker; by default its share of cores."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto` takes a GPU if each worker can.")
    merge_steps: int = Field(64, gt=0, le=MOST, description="The most steps between merges of the relation parameters.")
    kernels: Literal["auto", "reference", "triton"] = Field(
        "auto", description="`auto` is Numba on a CPU and Triton on a GPU; `reference` is plain torch."
    )
    precision: Literal["float16", "tf32", "float32"] = Field(
        "float16", description="Of a GPU's matrix products in training."
    )
    timeout: float = Field(
        600, gt=0, le=10**7, description="Seconds that a worker waits for the others or for the actor."
    )
    restarts: int = Field(
        5, ge=0, le=MOST, description="How often `--workers` or a Ray job starts again after a fault."
    )
    tensorboard: bool = Field(False, description="Also write the metrics to RUN/tensorboard.")
    mlflow: bool = Field(False, description="Also log the settings and metrics to MLflow, at MLFLOW_TRACKING_URI.")

    @property
    def chunk_size(self) -> int:
        """The queries in a chunk, which is at most a batch."""
        return min(self.negatives.chunk_size, self.batch_size * self.negatives.sides)

    @property
    def chunks_per_step(self) -> int:
        """The chunks in a batch."""
        return -(-self.batch_size * self.negatives.sides // self.chunk_size)

    def settings(self) -> Settings:
        """Every setting, by dotted key."""
        return dict(flatten(self.model_dump()))

    @classmethod
    def from_settings(cls, settings: Settings, own_keys: Iterable[str] = ()) -> "Config":
        """Check dotted settings, and fill in the defaults. `own_keys` are those that a model adds to `model.*`."""
        keys = cls().settings() | {key: None for key in own_keys if key.startswith("model.")}
        nested: dict[str, Any] = {}
        for key, value in settings.items():
            if key not in keys:
                raise _unknown_key(key, keys)
            section, _, name = key.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[name] = value
        try:
            return cls(**nested)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise KgdistError(f"The setting {key} cannot be {reprlib.repr(first['input'])}. {first['msg']}.") from error


def flatten(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Nested or dotted keys as dotted keys, with their values. `loss: margin` is short for `loss.name: margin`."""
    for section, inner in settings.items():
        if isinstance(inner, Mapping) and f"{section}." == IF_USED:
            yield from (
                (IF_USED + key, value) for key, value in flatten({k: v for k, v in inner.items() if k != section})
            )
        elif isinstance(inner, Mapping):
            yield from ((f"{section}.{key}", value) for key, value in inner.items())
        else:
            yield f"{section}.name" if section in ("model", "loss", "optimizer", "penalty") else str(section), inner


def _unknown_key(key: str, keys: Settings) -> KgdistError:
    section, name = key.partition(".")[0], key.rpartition(".")[2]
    related = [known for known in keys if known.startswith(f"{section}.") or known.endswith(f".{name}")]
    return unknown("setting", key, related or keys)
