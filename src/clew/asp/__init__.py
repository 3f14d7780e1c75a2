"""Rules in answer set programming (ASP), and the plans that follow from them.

`binding` is the entry point. It has clingo turn the rules into a transition graph, in a child process
(`solver`), and maps that graph onto a world. `plans` and `redundancy` then work on the graph alone.
"""
