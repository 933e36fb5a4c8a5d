"""The evidence for one triple."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache, cached_property
from typing import Any

import numpy as np
from torch.nn.functional import normalize

from kgdist.data.dataset import HEAD, RELATION, TAIL, Triples
from kgdist.evaluation.components import SAMPLE_PER_RELATION, ComponentSample
from kgdist.inference.answers import AnswerFinder
from kgdist.inference.labels import Labels
from kgdist.rules.evidence import PathFinder
from kgdist.rules.mining import MOST_TRIPLES, index_edges, mine_rules
from kgdist.rules.walks import Edges
from kgdist.runs.run import Run
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import apply

MOST_COMPARED = 20_000  # facts of each end


class Explainer:
    """A run without paths gets the rules of a relation when it is first asked about that."""

    def __init__(
        self, run: Run, trained: TrainedModel, answers: AnswerFinder, entities: Labels, relations: Labels
    ) -> None:
        self._run, self._trained, self._answers = run, trained, answers
        self._entities, self._relations = entities, relations
        self._finder: Callable[[int], PathFinder] = cache(self._new_finder)

    def explain(self, triple: Triples, top: int) -> dict[str, Any]:
        """See `Predictor.explain`. The triple is [1, 3]."""
        routes, similar = self._routes(*triple[0].tolist())[:top], self._similar_facts(triple[0], top)
        shown = np.vstack([triple, *(triples for _, triples in routes + similar)])
        described = self._entities.describe(ids := np.unique(shown[:, [HEAD, TAIL]]))
        label = dict(zip(ids.tolist(), (row["label"] for row in described), strict=True))

        def labelled(triples: Triples) -> list[list[str]]:
            relations = self._relations.describe(triples[:, RELATION])
            return [[label[h], r["label"], label[t]] for (h, _, t), r in zip(triples.tolist(), relations, strict=True)]

        return {
            "triple": labelled(triple)[0],
            "paths": [{"weight": weight, "triples": labelled(triples)} for weight, triples in routes],
            "similar": [{"similarity": cosine, "triple": labelled(fact)[0]} for cosine, fact in similar],
            "component": self._component(triple),
            "names": {row["label"]: row["name"] for row in described if "name" in row},
        }

    def _routes(self, head: int, relation: int, tail: int) -> list[tuple[float, Triples]]:
        """Each end has its own rules, and at a hub a walk from one end may find what the other misses."""
        finder, found = self._finder(relation), dict[bytes, tuple[float, Triples]]()
        backwards = (
            (weight, triples[::-1]) for weight, triples in finder.routes(tail, relation + self._run.relations, head)
        )
        for weight, triples in (*finder.routes(head, relation, tail), *backwards):
            found.setdefault(triples.tobytes(), (weight, triples))
        return sorted(found.values(), key=lambda route: -route[0])

    def _new_finder(self, relation: int) -> PathFinder:
        if self._answers.paths:
            return self._answers.paths.finder
        return PathFinder(self._edges, mine_rules(self._edges, steps=(relation, relation + self._run.relations)))

    @cached_property
    def _edges(self) -> Edges:
        return index_edges(
            self._answers.graph.training_sample(MOST_TRIPLES), self._run.partitions.entities, self._run.relations
        )

    def _similar_facts(self, triple: np.ndarray, top: int) -> list[tuple[float, Triples]]:
        """Facts that differ at one end, by the cosine of the two entities there."""
        parts = self._answers.graph.facts_about(triple[[HEAD, TAIL]], train_only=True)
        facts = np.concatenate(
            [own[((own == triple).sum(axis=1) == 2) & (own[:, RELATION] == triple[RELATION])] for own in parts]
        )
        facts = np.unique(facts[:: 1 + len(facts) // MOST_COMPARED], axis=0)
        differs = facts != triple
        ids = np.concatenate([facts[differs], np.broadcast_to(triple, facts.shape)[differs], triple[:1]])
        others, own = normalize(self._trained.shards.gather(ids)["vector"][:-1]).tensor_split(2)
        cosines = (others * own).sum(1).numpy()
        return [(float(cosines[row]), facts[[row]]) for row in np.argsort(-cosines, kind="stable")[:top]]

    def _component(self, triple: Triples) -> dict[str, Any] | None:
        """Unless the model is no mixture."""
        trained, relation = self._trained, int(triple[0, RELATION])
        if "component_id" not in trained.relations:
            return None
        place = apply(trained.model.explain, trained.shards, trained.relations, triple)[0].argmax()
        components, id_ = self._components[relation]["components"], trained.relations["component_id"][relation, place]
        return deepcopy(next(own for own in components if own["id"] == id_)) | {"of": len(components)}

    @cached_property
    def _components(self) -> list[dict[str, Any]]:
        return ComponentSample(self._run, self._answers.graph, SAMPLE_PER_RELATION, self._trained).describe(examples=3)
