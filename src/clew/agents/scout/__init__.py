"""`scout`: model-based reinforcement learning for POMDPs.

`learner` first tries `charting`, which maps a deterministic grid. Otherwise `training_loop` repeats:

1. Explore, with `exploration_policy`, which follows `intrinsic_rewards` and past `trajectories`.
2. Fit a model to the `replay_buffer`, in `model_store`.
3. Plan candidate controllers on the model, in `candidate_generator`.
4. Evaluate them with `candidate_runner`, select one in `policy_selector`, and test `stopping_criterion`.

`offline` learns from a recorded dataset instead, and `prior` starts from a map that may be wrong.
"""
