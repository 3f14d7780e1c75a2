"""Explain a controller: how much each rule is used, what each node means, and how episodes end."""
