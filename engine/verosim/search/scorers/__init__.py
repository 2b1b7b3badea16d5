"""Scorers: the strategies that match and score one query in one shard. `planner` chooses among them."""
