"""Spreads the parameters over the workers: the schedule, the entity shards and the relation store."""
