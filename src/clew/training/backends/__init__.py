"""Training and evaluation for each kind of `Dynamics`. A new kind needs a `Backend`, listed in `factory`."""
