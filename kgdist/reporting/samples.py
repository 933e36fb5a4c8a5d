"""A few predictions with their evidence, for a reader to judge."""

from typing import Any

import numpy as np

from kgdist.arrays import groups
from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, Triples
from kgdist.data.vocabulary import describe
from kgdist.inference.predictor import Predictor

SAMPLES, EVIDENCE = 8, 2


def sample_predictions(predictor: Predictor, triples: Triples) -> list[dict[str, Any]]:
    """The best new tail for some of the triples' heads, which are drawn at random from each relation in turn."""
    untrained, folder = predictor.finder.untrained, predictor.run.folder
    triples = triples[
        ~np.isin(triples[:, HEAD], untrained[ENTITIES]) & ~np.isin(triples[:, RELATION], untrained[RELATIONS])
    ]
    pairs = np.random.default_rng(0).permutation(np.unique(triples[:, [HEAD, RELATION]], axis=0))
    largest_first = sorted((own for _, own in groups(pairs[:, 1])), key=len, reverse=True)
    chosen = pairs[[own[turn] for turn in range(SAMPLES) for own in largest_first if turn < len(own)][:SAMPLES]]
    labels = (
        describe(folder, name, ids, "label")["label"].to_pylist()
        for name, ids in zip((ENTITIES, RELATIONS), chosen.T, strict=True)
    )
    return [
        predictor.explain(head=head, relation=relation, tail=answer["entity"], top=EVIDENCE) | answer
        for head, relation in zip(*labels, strict=True)
        for answer in predictor.predict(head=head, relation=relation, top=1, exclude_known=True)
    ]
