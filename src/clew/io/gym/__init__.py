"""Gymnasium environments as worlds. `clew.gym` converts in the other direction."""
