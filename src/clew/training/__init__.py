"""Run a learner or a solver on a world, and assess the controller that it returns."""
