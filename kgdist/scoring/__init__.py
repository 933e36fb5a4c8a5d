"""What training, evaluation and inference share: queries, the scores of triples, and a run's model and graph."""
