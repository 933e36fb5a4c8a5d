"""What lets many workers train one model: the schedule, the entity shards and the relation store."""
