"""Controller evaluation: exact on a known model, by Monte Carlo in a simulator, or off-policy from a log."""
