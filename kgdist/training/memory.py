"""Estimates what a run needs, and fits its schedule to the memory that a worker may use."""

from math import ceil
from typing import NamedTuple

import torch

from kgdist import devices, machine
from kgdist.config import Config
from kgdist.data.dataset import Dataset
from kgdist.errors import KgdistError
from kgdist.kernels.spec import Formula
from kgdist.models.base import Model
from kgdist.models.parameters import Parameters
from kgdist.runs.saver import BUFFER_BYTES
from kgdist.sharding.offload import Place
from kgdist.sharding.partition_schedule import choose_order, largest_group, orders
from kgdist.sharding.partition_shards import WAVE
from kgdist.sharding.row_schedule import round_count
from kgdist.sharding.row_shards import SPARE
from kgdist.tables import Schema
from kgdist.training.row_loader import BY_ROWS

MB = 2**20
# Measured: Python with torch, Numba and Arrow loaded; Ray's client in the leader; Ray's own processes.
PROGRAM, RAY_CLIENT, RAY = 450 * MB, 60 * MB, 600 * MB
CUDA_LIBRARIES = 340 * MB  # measured: what a CUDA build of torch loads, even with no GPU
CUDA_ON_HOST, CUDA_ON_DEVICE = 1500 * MB, 1000 * MB  # not measured
PLANNING_BYTES = 100  # for each triple, while an epoch by rows is planned
SHUFFLE_BYTES = 48  # for each triple: torch's permutation on a GPU sorts 64-bit keys and values
USABLE = 0.9  # of a machine's memory


class MemoryBudget(NamedTuple):
    """The bytes that one worker may use. `device` is 0 if it trains in host memory."""

    host: float
    device: float = 0

    @classmethod
    def here(cls, config: Config, device: torch.device, workers: int) -> "MemoryBudget":
        """For one of that many workers on this host."""
        share = USABLE * (machine.memory_bytes() - RAY * (workers > 1)) / workers
        host = share if config.memory.worker_mb is None else config.memory.worker_mb * MB
        on_device = 0 if device.type == "cpu" else devices.runtime(device).get_device_properties(device).total_memory
        return cls(host, USABLE * on_device)

    @classmethod
    def smallest(cls, budgets: list["MemoryBudget"]) -> "MemoryBudget":
        """What every worker can afford."""
        return cls(*map(min, zip(*budgets, strict=True)))


class Placement(NamedTuple):
    """Where a worker keeps its entities and triples."""

    order: int  # of the plane of partitions, or BY_ROWS
    offload: Place  # where partitions wait
    keeps_triples: bool  # decoded, in host memory
    copies: bool = False  # whether a checkpoint is written from a copy of the tables in host memory


class MemoryEstimate:
    """Bytes, for a model on a dataset and some number of workers."""

    def __init__(self, model: Model, dataset: Dataset, workers: int, on_gpu: bool) -> None:
        self.config, self.dataset, self.workers, self.on_gpu = model.whole_config, dataset, workers, on_gpu
        parameters = Parameters(model)
        self.relations = parameters.relations.size(dataset.relations * (1 + model.config.reciprocal))
        self.trained_relations = self.relations * _trained_share(parameters.relations)
        self.entity = parameters.entities.size(1)
        self.partition, self.table = dataset.partitions.largest * self.entity, dataset.partitions.entities * self.entity
        self.checkpoint = self.table + self.relations
        self.triple = 16 if dataset.is_weighted else 12
        self.triples = dataset.triples["train"] * self.triple
        self._model, self._components = model, parameters.relations.declared["weight"].values.shape[1]

    def host(self, placement: Placement) -> dict[str, float]:
        """One worker's peak, by what it is for."""
        in_buffer, waiting = self._entities(placement)
        loading, resident = self._round(placement.order)
        copy = placement.copies * (SPARE if placement.order == BY_ROWS else 1) * self.table / self.workers
        cuda = CUDA_ON_HOST if self.on_gpu else CUDA_LIBRARIES * bool(torch.version.cuda)
        return {
            "program": PROGRAM + RAY_CLIENT * (self.workers > 1) + cuda,
            "entities": waiting * (placement.offload == "host") + (0 if self.on_gpu else in_buffer),
            "relations": self.relations * (4 if self.workers == 1 else 8),
            "triples": self.kept_triples(placement) * placement.keeps_triples
            + loading
            + (0 if self.on_gpu else resident),
            "steps": 0 if self.on_gpu else self._steps(),
            "checkpoints": min(self.table / self.workers, BUFFER_BYTES / 2) + 2 * self.partition + copy,
        }

    def device(self, placement: Placement) -> dict[str, float]:
        """One GPU's peak, by what it is for. It is empty without a GPU."""
        if not self.on_gpu:
            return {}
        in_buffer, waiting = self._entities(placement)
        return {
            "program": CUDA_ON_DEVICE,
            # With the offload store away from the device, one group is leaving and the next arriving.
            "entities": in_buffer
            + (waiting if placement.offload == "device" else 2 * in_buffer * (placement.order > 1)),
            "relations": self.relations * (1 if self.workers == 1 else 5),
            "triples": sum(self._round(placement.order)[placement.order == BY_ROWS :]),
            "shuffle": self._round(placement.order)[1] / self.triple * SHUFFLE_BYTES * (placement.order != BY_ROWS),
            "steps": 6 * self._steps(),
        }

    def kept_triples(self, placement: Placement) -> float:
        """The decoded triples that a worker would keep: its share, or all."""
        return self.triples / (self.workers if placement.order == BY_ROWS else 1)

    def _entities(self, placement: Placement) -> tuple[float, float]:
        """In the buffer or in transit, and in the offload store."""
        if placement.order == BY_ROWS:  # the buffer, a round's rows leaving and arriving, and each entity's slot
            used = min(
                1, 2 * self.dataset.triples["train"] / round_count(self.workers) / self.dataset.partitions.entities
            )
            return (SPARE**2 + used) * self.table / self.workers + 4 * self.dataset.partitions.entities, 0
        group = largest_group(self.dataset.partitions.count, placement.order) * self.partition
        if placement.order == 1:
            return group, 0
        transit = self.partition * (3 * WAVE if self.workers > 1 else 3)
        return group + transit, max(self.table / self.workers - group / placement.order, 0)

    def _round(self, order: int) -> tuple[float, float]:
        """The triples of the round that is being read and shuffled, and of the one that trains."""
        count = self.dataset.partitions.count
        if order == BY_ROWS:  # there, two epochs' plans and the arrays that make one
            own = self.dataset.triples["train"] / self.workers
            return own * (3 * self.triple + PLANNING_BYTES), own / round_count(self.workers) * self.triple
        triples = self.dataset.triples["train"] * (largest_group(count, order) / count) ** 2
        facts = 24 * (self.config.negatives.kind == "filtered")
        return triples * (2 * self.triple + 12 + facts), triples * (self.triple + facts)

    def _steps(self) -> float:
        """Gradients, an interval's chunks, and the queries of a validation or a revision."""
        config, row, formula = self.config, 4 * self.config.model.dim, self._model.training_formula
        size, negatives = config.chunk_size, config.negatives.count * (config.negatives.kind == "shared")
        step = config.chunks_per_step * ((3 + self._components) * size + negatives) * row
        if not isinstance(formula, Formula):
            step = 4 * step + 4 * size * negatives * row
        train = self.dataset.triples["train"]
        interval = min(config.batch_size * config.merge_steps, train) * config.negatives.sides
        asked = 2 * min(config.validation.limit, self.dataset.triples["valid"]) * bool(config.validation.every)
        sampled = min(train, 1024 * self.dataset.relations, 1 << 17) * (self._components > 1)
        return (
            step + interval * (100 + 4 * negatives / size) + max(asked * (6 + 2 * self._components), 4 * sampled) * row
        )


def _trained_share(schema: Schema) -> float:
    """Of the relation tables' bytes, if each relation has one live component."""
    tables = schema.empty()
    floats = sum(
        tables[own].shape[1 + table.components :].numel()
        for name, table in schema.declared.items()
        if table.trained
        for own in schema.with_state(name)
    )
    return 4 * floats / schema.size(1)


def place(model: Model, dataset: Dataset, workers: int, budget: MemoryBudget) -> Placement:
    """The fastest placement that fits. Several workers move rows if they can, and else whole partitions."""
    usage = MemoryEstimate(model, dataset, workers, on_gpu=budget.device > 0)
    memory, count = model.whole_config.memory, dataset.partitions.count
    cap = count if memory.entities_mb is None else int(memory.entities_mb * MB / usage.partition)
    allowed = [order for order in orders(count, workers) if largest_group(count, order) <= cap]
    tightest = min(orders(count, workers), key=lambda order: largest_group(count, order))
    if not allowed:
        fewest = largest_group(count, tightest)
        raise KgdistError(
            f"memory.entities_mb is {memory.entities_mb:g}, but a worker must hold {fewest} of the {count} partitions, "
            f"which takes {ceil(fewest * usage.partition / MB * 1000) / 1000:g}. "
            "Raise it, or import with more --partitions."
        )

    def fits(placement: Placement) -> bool:
        return (
            sum(usage.host(placement).values()) <= budget.host
            and sum(usage.device(placement).values()) <= budget.device
        )

    def with_extras(placement: Placement) -> Placement:
        keeping = placement._replace(keeps_triples=usage.kept_triples(placement) <= memory.triples_mb * MB)
        placement = keeping if fits(keeping) else placement
        copying = placement._replace(copies=placement.offload != "disk" or placement.order == 1)
        return copying if fits(copying) else placement

    if workers > 1 and memory.entities_mb is None and fits(by_rows := Placement(BY_ROWS, "device", False)):
        return with_extras(by_rows)
    offloads: list[Place] = ["device", "host", "disk"] if usage.on_gpu else ["host", "disk"]
    for offload in offloads[memory.entities_mb is not None :]:
        fitting = [largest_group(count, order) for order in allowed if fits(Placement(order, offload, False))]
        if order := choose_order(count, workers, max(fitting, default=0)):
            return with_extras(Placement(order, offload, False))

    least = Placement(tightest, "disk", False)
    where, parts, limit = ("memory", usage.host(least), budget.host)
    if sum(parts.values()) <= limit:
        where, parts, limit = ("GPU memory", usage.device(least), budget.device)
    listed = ", ".join(f"{name} {size / MB:,.0f}" for name, size in parts.items())
    raise KgdistError(
        f"A worker needs at least {sum(parts.values()) / MB:,.0f} MB of {where} ({listed}), and has {limit / MB:,.0f}. "
        "Import with more --partitions, lower --dim or batch_size, or give each worker more memory."
    )
