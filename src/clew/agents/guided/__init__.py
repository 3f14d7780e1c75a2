"""Learners guided by symbolic plans: Guided Dyna-Q and DARLING."""
