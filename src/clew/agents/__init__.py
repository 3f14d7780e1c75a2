"""Learners, which act in an environment and learn from their own experience."""
