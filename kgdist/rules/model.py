"""A run's paths, as they are stored and used."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from kgdist.arrays import NONE
from kgdist.data.dataset import Triples
from kgdist.errors import KgdistError
from kgdist.rules.evidence import TERMS, PathFinder
from kgdist.rules.mining import MOST_TRIPLES, Rules, index_edges
from kgdist.runs.run import PATHS, Run
from kgdist.scoring.known_graph import KnownGraph
from kgdist.scoring.search import Bonus
from kgdist.scoring.trained_model import TrainedModel

FORMAT = 1
QUESTIONS_AT_ONCE = 4096
LEAST_BONUS = 1e-4  # a smaller one might or might not survive rounding
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PathModel:
    """A candidate's score rises by the terms of its evidence, times the `weights` [steps, TERMS] of the step asked."""

    run: Run
    triples: Triples
    rules: Rules
    weights: np.ndarray

    @cached_property
    def finder(self) -> PathFinder:
        """Walks on the triples, which are indexed for it."""
        return PathFinder(index_edges(self.triples, self.run.partitions.entities, self.run.relations), self.rules)

    def bonus(self, known: np.ndarray, steps: np.ndarray) -> Bonus:
        """For the questions of where a step [n] leads from a known entity [n]."""
        parts = []
        for first in range(0, len(known), QUESTIONS_AT_ONCE):
            own = slice(first, first + QUESTIONS_AT_ONCE)
            ids, terms = self.finder.evidence(known[own], steps[own])
            values = np.einsum("nkt,nt->nk", terms, self.weights[steps[own]])
            parts.append((ids, values * (values > LEAST_BONUS)))
        return Bonus(*map(np.concatenate, zip(*parts, strict=True)))

    def moved(self, relations: np.ndarray, run: Run, graph: KnownGraph) -> "PathModel":
        """The same rules and weights in a run with a larger graph, where `relations` has the new id of each."""
        steps = np.concatenate([relations, relations + run.relations, [NONE]]).astype(np.int32)  # NONE indexes the last
        step, path, confidence = self.rules
        order, weights = steps[step].argsort(kind="stable"), np.zeros((2 * run.relations, TERMS), np.float32)
        weights[steps[:-1]] = self.weights
        rules = Rules(steps[step][order], steps[path][order], confidence[order])
        return PathModel(run, graph.training_sample(MOST_TRIPLES), rules, weights)

    def save(self, trained: TrainedModel) -> None:
        """With its triples, so that the run needs no dataset."""
        arrays = {
            "format": np.array([FORMAT]),
            "epoch": np.array(trained.stamp),
            "triples": self.triples,
            "weights": self.weights,
        }
        arrays |= self.rules._asdict()
        self.run.folder.publish(
            PATHS, safetensors.numpy.save({name: np.ascontiguousarray(a) for name, a in arrays.items()})
        )

    @classmethod
    def load(cls, run: Run, trained: TrainedModel, warns: bool = True) -> "PathModel | None":
        """None if the run has no paths, or none that were weighed against this epoch."""
        if (content := run.folder.read_if_there(PATHS)) is None:
            return None
        try:
            arrays = safetensors.numpy.load(content)
        except safetensors.SafetensorError as error:
            raise KgdistError(f"{run.folder.url_of(PATHS)} is damaged. Repeat `kgdist paths`.") from error
        if arrays["format"][0] > FORMAT:
            raise KgdistError(f"The paths of {run.folder} are from a later version of kgdist. Upgrade it.")
        if not np.array_equal(arrays["epoch"], trained.stamp):
            if warns:
                logger.warning(f"The paths of {run.folder} are for another epoch, and unused. Repeat `kgdist paths`.")
            return None
        return cls(run, arrays["triples"], Rules(*(arrays[name] for name in Rules._fields)), arrays["weights"])
