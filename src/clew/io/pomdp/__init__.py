"""Cassandra's `.POMDP` format."""
