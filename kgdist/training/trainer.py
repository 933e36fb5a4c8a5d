"""One worker's epoch: rounds of resident partitions, each cut into spans between merges of the relations."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import accumulate, chain
from math import ceil, inf

import numpy as np
import torch

from kgdist.config import Config
from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import Dataset
from kgdist.distributed.replica import Replica
from kgdist.distributed.schedule import Round, plan_epoch
from kgdist.distributed.shards import EntityShards, next_layout
from kgdist.errors import KgdistError
from kgdist.kernels.selection import select_kernels
from kgdist.kernels.spec import Formula, Loss, Penalty, Recipe
from kgdist.models.base import Model, Stage
from kgdist.randomness import Purpose, stream
from kgdist.training.loading import Resident, load_round, one_ahead
from kgdist.training.mixture import Mixture
from kgdist.training.sampling import Sampler, route

Streams = Callable[..., np.random.Generator]  # by purpose and place within an epoch

USUAL_MARGINS = {"softmax": 0.0, "margin": 1.0, "self_adversarial": 6.0}


def make_recipe(config: Config) -> Recipe:
    optimizer = config.optimizer
    return Recipe(
        loss=Loss[config.loss.name.upper()],
        margin=USUAL_MARGINS[config.loss.name] if config.loss.margin is None else config.loss.margin,
        temperature=config.loss.temperature,
        penalty=Penalty[config.penalty.name.upper()],
        penalty_weight=config.penalty.weight,
        adagrad=optimizer.name == "adagrad",
        entity_rate=optimizer.learning_rate,
        relation_rate=optimizer.learning_rate * optimizer.relation_scale,
        matrix_rate=optimizer.learning_rate * optimizer.matrix_scale,
        max_norm=config.model.max_norm or inf,
        projection_weight=config.penalty.constraints,
        tie_weight=config.model.alpha if config.model.name == "ctransr" else 0.0,
    )


class Trainer:
    """All workers call its methods together."""

    def __init__(self, model: Model, dataset: Dataset, order: int, shards: EntityShards, replica: Replica) -> None:
        self.config = config = model.whole_config
        self.dataset, self.team, self.shards, self.replica = dataset, shards.team, shards, replica
        self.threads = config.threads or self.team.threads()
        self._order, self._mixture = order, Mixture(model, dataset)
        self._reader = BucketReader(dataset, config.memory.triples_mb * 2**20)
        self._loader = ThreadPoolExecutor(1)
        self._sampler, self._recipe = Sampler(config, dataset), make_recipe(config)
        self._kernels = cache(lambda model: select_kernels(model.training_formula, shards.device, self.threads))

    def begin_stage(self, stage: Stage, index: int) -> None:
        """Do what a stage starts with, in one pass over the graph."""
        if stage.starts_with is None:
            return
        random, samples = self._streams(index, 0), []
        for number, _, resident in self._rounds(random):
            if stage.starts_with == "anchors":
                self.shards.arena["anchor"].copy_(self.shards.arena["vector"])
            else:
                rng = random(Purpose.SAMPLES, number, self.team.rank)
                samples += self._mixture.sample(self.shards, self.replica.tables, resident.triples, rng)
        if stage.starts_with == "clusters":
            self.replica.revise(self._mixture.clustering(), samples, random(Purpose.BIRTHS))

    def train_epoch(self, model: Model, index: int, epoch: int, advance: Callable[[float], None]) -> tuple[float, int]:
        """Returns the workers' summed loss and their number of queries."""
        random, rule = self._streams(index, epoch), self._mixture.rule_after(epoch)
        totals, samples = torch.zeros(2, dtype=torch.float64), []
        for number, round_, resident in self._rounds(random):
            sizes = [group.count(self.dataset.bucket_sizes) for group in round_]
            spans = ceil(max(sizes) / (self.config.batch_size * self.config.merge_steps))
            for span, triples in enumerate(np.array_split(resident.triples, spans) if spans else []):
                if len(triples):
                    rng = random(Purpose.NEGATIVES, number, self.team.rank, span)
                    totals += totals.new_tensor(self._train_span(model, resident._replace(triples=triples), rng))
                if self.team.size > 1:
                    self.replica.merge(model.training_formula)
                advance(sum(sizes) * self.config.negatives.sides / spans)
            if rule:
                rng = random(Purpose.SAMPLES, number, self.team.rank)
                samples += self._mixture.sample(self.shards, self.replica.tables, resident.triples, rng)

        loss, queries = self.team.sum(totals).tolist()
        self._require_finite(loss, epoch)
        if rule:
            self.replica.revise(rule, samples, random(Purpose.BIRTHS))
        return loss, int(queries)

    def _train_span(self, model: Model, resident: Resident, rng: np.random.Generator) -> tuple[float, int]:
        formula, entities, relations = model.training_formula, self.shards.arena, self.replica.tables
        chunks = self._sampler.chunks(resident, formula, self._mixture.irreflexive(relations), rng)
        if isinstance(formula, Formula):
            route(chunks, model, entities, relations)
        loss = self._kernels(model).train(self._recipe, entities, relations, chunks, self._sampler.chunks_per_step)
        return loss, self.replica.note_uses(chunks)

    def _streams(self, stage: int, epoch: int) -> Streams:
        return lambda purpose, *place: stream(self.config.seed, purpose, stage, epoch, *place)

    def _rounds(self, random: Streams) -> Iterator[tuple[int, Round, Resident]]:
        """Each round of an epoch, once this worker's partitions for it are in its arena."""
        rank = self.team.rank
        rounds = plan_epoch(self.dataset.partitions.count, self.team.size, self._order, random(Purpose.SCHEDULE))
        _, *layouts = accumulate((round_[rank] for round_ in rounds), next_layout, initial=self.shards.layout)
        load = partial(load_round, self._reader, filtered=self._sampler.is_filtered)
        tasks = (
            partial(load, round_[rank], layout, rng=random(Purpose.SHUFFLE, number, rank))
            for number, (round_, layout) in enumerate(zip(rounds, layouts, strict=True))
        )
        for number, resident in enumerate(one_ahead(self._loader, tasks)):
            self.shards.acquire(rounds[number])
            yield number, rounds[number], resident

    def _require_finite(self, loss: float, epoch: int) -> None:
        """The loss does not show what the last step did, so the parameters are checked too."""
        parts = chain([self.replica.tables], (tables for _, tables in self.shards.held()))
        total = loss + sum(table.sum().item() for tables in parts for table in tables.values())
        if not self.team.sum(torch.tensor(total, dtype=torch.float64)).isfinite():
            raise KgdistError(
                f"Training diverged in epoch {epoch}: the loss or the parameters are NaN or infinite. "
                f"Start again with an optimizer.learning_rate below {self.config.optimizer.learning_rate:g}."
            )
