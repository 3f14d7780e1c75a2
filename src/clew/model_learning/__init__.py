"""Learn a POMDP from episodes of actions, observations and rewards.

`sequence` encodes the episodes as symbols. An estimator assigns a hidden state to each row of that sequence,
`hmm` counts a model from the assignment, and `learned_problem` makes the counts a planning problem.
`model_selection` fits the estimators in `registry.ESTIMATORS` and selects the one that predicts best:

- `histories`: a state is the current observation, or a window of recent ones.
- `split_merge`: local search with `state_splitting`, `memory_bit_splitting`, `state_merging` and
  `stochastic_em`, whose E-step uses `forward_filter`.
- `grid_slam`: a state is a grid cell, given `motion_model`, and memory bits from `map_changes`.

`latent` compares these with models of noisy and real-valued observations, for logs.

`cost_model` gives the cost of each operation, which is charged to a `ComputeBudget`.
"""
