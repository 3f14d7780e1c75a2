"""Navigation on a map that may be wrong: `pilot.Pilot` for a robot, and `learner.PilotLearner` in simulation.

Both use `edge_model`, which learns which transitions work and holds the hard constraints, and the replanner
`dstar_lite`. `docs/architecture.md` lists the parts that `Pilot` adds.
"""
