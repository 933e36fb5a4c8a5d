"""Measures a model on the valid split while it trains."""

from functools import cached_property
from itertools import chain

from kgdist.data.dataset import SPLITS
from kgdist.evaluation.breakdowns import SIDES
from kgdist.evaluation.classification import Labelled, fit_thresholds, is_right, label
from kgdist.evaluation.ranking import Metrics, Ranker, summarise
from kgdist.models.base import Model
from kgdist.scoring.triples import score_triples
from kgdist.training.trainer import Trainer


class Validator:
    """Ranks or classifies the same sample of valid at every call."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._dataset, self._config = trainer, trainer.dataset, trainer.config

    def measure(self, model: Model) -> Metrics:
        """All workers call this together."""
        shards, relations = self._trainer.shards, self._trainer.replica.tables
        if self._config.validation.metric != "accuracy":
            ranks = self._ranker.rank(model.ranking_formula, shards, relations, self._trainer.backend)
            return summarise(ranks.filtered[SIDES[self._config.validation.side]])
        scores = score_triples(model, shards, relations, self._examples.triples)
        thresholds = fit_thresholds(self._examples, scores, self._dataset.relations)
        return {"accuracy": float(is_right(self._examples, scores, thresholds).mean())}

    def _facts(self) -> chain:
        return chain.from_iterable(map(self._dataset.facts, SPLITS))

    @cached_property
    def _ranker(self) -> Ranker:
        triples = self._dataset.sample("valid", self._config.validation.limit, self._config.validation.relations)
        # A model that has met only negatives of the right type cannot be judged against the others.
        types = self._dataset.entity_types if self._config.negatives.by_type else None
        return Ranker(triples, self._facts(), self._dataset.relations, self._config.model.reciprocal, types)

    @cached_property
    def _examples(self) -> Labelled:
        true, false = self._dataset.sample("valid", None), self._dataset.false_triples("valid")
        return label(true, false, self._facts, self._dataset.partitions.entities, SPLITS.index("valid"))
