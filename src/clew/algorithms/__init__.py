"""General data structures and algorithms that compiled code can use."""
