"""Controllers whose nodes are decision trees over features. Start at `search.py`."""
