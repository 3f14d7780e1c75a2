"""Worlds that are defined by a Python object with `reset` and `step` methods.

`interface` validates a model and what it returns, whatever the source of its random choices. `replay_rng` and
`enumeration` find every outcome, and `world` builds the tables from them.
"""
