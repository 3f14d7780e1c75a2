"""Point-based value iteration: bounds on the value of beliefs, and the trials that tighten them.

- `beliefs`: sparse beliefs, and the Bayes update.
- `alpha_vector_bound`: the lower bound, which is also a growing controller.
- `fast_informed_bound`, `sawtooth_bound`: the initial upper bound, and its point-based refinement.
- `fsvi`, `hsvi`: the two ways to choose the beliefs to back up. `trials` holds the state that they share.
"""
