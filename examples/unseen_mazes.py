"""Plan one controller on small mazes, and evaluate it on large unseen ones.

Usage: unseen_mazes.py [EFFORT]
"""

import sys

import clew

effort = float(sys.argv[1]) if len(sys.argv) > 1 else 1
training_mazes = clew.generate("maze", width=6, height=6, loops=0, count=200, out="small-mazes", force=True)
test_mazes = clew.generate(
    "maze", width=20, height=20, loops=0, count=20, seed=1000, out="large-mazes", force=True
)

world_options = {"moves": "turns", "heading": "any", "start": "any"}
solution = clew.learn(training_mazes, max_steps=500, parameters={"effort": effort}, **world_options)
for node, rules in enumerate(solution.controller.nodes):
    rule_texts = [f"{observation} {rule.text(node)}" for observation, rule in sorted(rules.items())]
    print(f"node {node}:", ", ".join(rule_texts))
print(f"Its success rate is {solution.held_out['success']:.1%} in the 6×6 mazes that were held out,")

score = clew.evaluate(solution.controller, test_mazes, max_steps=5000)
print(f"and {score.success:.1%} in unseen 20×20 mazes. In the worst of those, {score.worst.success:.1%}.")
