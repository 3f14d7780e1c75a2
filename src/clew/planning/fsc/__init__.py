"""Evaluate and optimize finite-state controllers (FSCs), represented as policy graphs.

- `surrogate`, `envelope`, `factored_model`: the discounted problem that is searched, and its sparse form.
- `policy_graph`: the controller. It defines the terms *rule* and *choice*.
- `policy_evaluator`, `sparse_lu_evaluator`: policy evaluation, with kernels in `sweeps` and `rule_analysis`.
- `policy_iteration`: improves the rules of a controller of fixed size.
- `policy_gradient`: natural policy gradient, for small controllers.
- `local_search`: trades value against size by merging nodes.
- `most_likely_state`: a heuristic initial controller.
"""
