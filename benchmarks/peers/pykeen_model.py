"""Times one of PyKEEN's models, in an environment that has it: pykeen_model.py GRAPH MODEL DIM NEGATIVES BATCH

It prints the queries a second in training and in ranking. A triple is two queries, and gets the negatives of both.
"""

import json
import sys
import time
from pathlib import Path

from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import model_resolver
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import TriplesFactory

TRAINED, RANKED = 4000, 8  # triples, since a whole epoch takes minutes


def main(graph: Path, name: str, dim: int, negatives: int, batch: int) -> None:
    whole = TriplesFactory.from_path(next(graph.glob("train.*")))
    part = whole.clone_and_exchange_triples(whole.mapped_triples[:: whole.num_triples // TRAINED])
    model = model_resolver.make(name, triples_factory=whole, embedding_dim=dim, random_seed=0)
    sampling = {"num_negs_per_pos": 2 * negatives}
    loop = SLCWATrainingLoop(
        model=model, triples_factory=part, negative_sampler_kwargs=sampling, automatic_memory_optimization=False
    )
    began = time.perf_counter()
    loop.train(part, num_epochs=1, batch_size=batch, sub_batch_size=min(batch, 250), use_tqdm=False)
    training, began = time.perf_counter() - began, time.perf_counter()
    asked, facts = part.mapped_triples[:RANKED], [part.mapped_triples]
    RankBasedEvaluator().evaluate(model, asked, additional_filter_triples=facts, batch_size=4, use_tqdm=False)
    print(json.dumps([2 * part.num_triples / training, 2 * RANKED / (time.perf_counter() - began)]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
