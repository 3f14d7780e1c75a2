"""Temporal-difference learners with a table of Q-values: Q-learning, Sarsa(λ) and Dyna-Q."""
