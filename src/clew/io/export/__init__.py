"""Export a controller as source code, or as a policy graph for pomdp-solve."""
