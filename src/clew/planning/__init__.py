"""Planning: compute a controller from a model, whether true or learned. `plan.py` chooses the method."""
