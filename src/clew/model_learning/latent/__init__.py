"""Learn a POMDP from a log, whose observations may be noisy and real-valued.

`steps` encodes the log, with the features that `relevance` keeps and the bins of `binning`. A `model` has
sparse transitions and either kind of `emissions`, and is fitted by EM with the kernels of `forward_backward`.
`search` proposes models, dense ones through `growth` and `covariates`, and compares them on validation rows,
with `behavior` to predict the logged actions.
`markov_check` looks for structure that a model misses, and `problem` makes a model plannable.
"""
