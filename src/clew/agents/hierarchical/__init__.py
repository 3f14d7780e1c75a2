"""Learners that chain memoryless policies at subgoals: DRGA and HQ-learning."""
