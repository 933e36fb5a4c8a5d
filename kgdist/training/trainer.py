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
from kgdist.kernels.spec import NONE, Formula, Loss, Penalty, Recipe
from kgdist.randomness import Purpose, stream
from kgdist.training.loading import Resident, load_round, one_ahead
from kgdist.training.mixture import Mixture
from kgdist.training.sampling import Sampler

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
    )


class Trainer:
    def __init__(
        self,
        config: Config,
        dataset: Dataset,
        order: int,
        shards: EntityShards,
        replica: Replica,
        mixture: Mixture | None,
    ) -> None:
        self.config, self.dataset, self.team = config, dataset, shards.team
        self.shards, self.replica = shards, replica
        self.threads = config.threads or self.team.threads()
        self._order, self._mixture = order, mixture
        self._reader = BucketReader(dataset, config.memory.triples_mb * 2**20)
        self._loader = ThreadPoolExecutor(1)
        self._sampler, self._recipe = Sampler(config, dataset), make_recipe(config)
        self._kernels = cache(lambda formula: select_kernels(formula, shards.device, self.threads))

    def train_epoch(
        self, formula: Formula, stage: int, epoch: int, advance: Callable[[float], None]
    ) -> tuple[float, int]:
        """All workers call this together. Returns their summed loss and their number of queries."""
        mixture, relations = self._mixture, self.replica.tables
        irreflexive = mixture.irreflexive(relations) if mixture else np.zeros(len(relations["vector"]), dtype=bool)
        loss, queries, samples = 0.0, 0, []

        def random(purpose: Purpose, *place: int) -> np.random.Generator:
            return stream(self.config.seed, purpose, stage, epoch, *place)

        rounds = plan_epoch(self.dataset.partitions.count, self.team.size, self._order, random(Purpose.SCHEDULE))
        for number, (round_, resident) in enumerate(zip(rounds, self._load(rounds, random), strict=True)):
            self.shards.acquire(round_)
            sizes = [group.count(self.dataset.bucket_sizes) for group in round_]
            spans = ceil(max(sizes) / (self.config.batch_size * self.config.merge_steps))
            for span, triples in enumerate(np.array_split(resident.triples, spans) if spans else []):
                if len(triples):
                    rng = random(Purpose.NEGATIVES, number, self.team.rank, span)
                    chunks = self._sampler.chunks(triples, resident, formula.projected, irreflexive, rng)
                    loss += self._kernels(formula).train(
                        self._recipe, self.shards.arena, relations, chunks, self._sampler.chunks_per_step
                    )
                    trained = chunks.relation[chunks.known != NONE]
                    self.replica.note_uses(trained)
                    queries += len(trained)
                if self.team.size > 1:
                    self.replica.merge(formula)
                advance(sum(sizes) * self.config.negatives.sides / spans)
            if mixture and mixture.is_due(epoch):
                rng = random(Purpose.SAMPLES, number, self.team.rank)
                samples.append(mixture.sample(formula, self.shards, relations, resident.triples, rng))

        if self.team.size == 1:
            self.replica.merge(formula)
        loss, total = self.team.sum(torch.tensor([loss, queries], dtype=torch.float64)).tolist()
        self._require_finite(loss, epoch)
        if mixture and samples:
            self.replica.revise(samples, mixture.symmetric, random(Purpose.BIRTHS))
        return loss, int(total)

    def _load(self, rounds: list[Round], random: Callable[..., np.random.Generator]) -> Iterator[Resident]:
        groups = [round_[self.team.rank] for round_ in rounds]
        _, *layouts = accumulate(groups, next_layout, initial=self.shards.layout)
        tasks = (
            partial(
                load_round,
                self._reader,
                group,
                layout,
                self._sampler.is_filtered,
                random(Purpose.SHUFFLE, number, self.team.rank),
            )
            for number, (group, layout) in enumerate(zip(groups, layouts, strict=True))
        )
        return one_ahead(self._loader, tasks)

    def _require_finite(self, loss: float, epoch: int) -> None:
        """The loss does not show what the last step did, so the parameters are checked too."""
        parts = chain([self.replica.tables], (tables for _, tables in self.shards.held()))
        total = loss + sum(table.sum().item() for tables in parts for table in tables.values())
        if not self.team.sum(torch.tensor(total, dtype=torch.float64)).isfinite():
            raise KgdistError(
                f"Training diverged in epoch {epoch}: the loss or the parameters are NaN or infinite. "
                f"Start again with an optimizer.learning_rate below {self.config.optimizer.learning_rate:g}."
            )
