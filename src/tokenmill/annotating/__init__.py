"""Making columns: one pass over each shard, for all that is asked."""
