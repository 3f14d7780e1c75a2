"""The planner for partially observable problems: a portfolio of search algorithms that share their results.

Start at `search.run_portfolio`. Each algorithm is a worker with a `step(budget)` method:

- `fsvi_worker`: grows a controller by FSVI, for the highest value.
- `compression_worker`: the same with an adaptive size penalty, for the fewest nodes at nearly that value.
- `policy_gradient_worker`: restarts natural policy gradient, for the best controller of each small size.
- `hsvi_worker`: lowers the upper bound by HSVI.
- `scoring_worker`: evaluates the most promising controllers exactly, in the true problem.

`scheduler` runs the workers in deterministic rounds, and `archive` holds the controllers that they share.
The costs that they charge are estimated in `clew.planning.cost_model`.
"""
