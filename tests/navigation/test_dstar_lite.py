import numpy as np
import pytest
from robots import write_text_map
from scipy.sparse import csgraph

import clew
from clew.navigation.global_planner import GlobalPlanner
from clew.navigation.graph import build_nav_graph


@pytest.mark.parametrize("seed", range(5))
def test_repaired_costs_match_dijkstra(seed):
    rng = np.random.default_rng(seed)
    graph, goals = build_nav_graph(clew.load_world(write_text_map("G...../" + "....../" * 5)))
    state_count = 36
    planner = GlobalPlanner(graph)
    planner.edge_cost[:] = graph.cost
    planner.reset(goals)
    for _ in range(60):
        planner.set_entry_costs(rng.choice(state_count, 4, replace=False), rng.choice([0, 0, 2.5, np.inf], 4))
        edge = tuple(rng.choice(np.argwhere(graph.cost < np.inf)))
        planner.set_edge_cost(edge, rng.choice([1, 3, np.inf]))
        weights = np.full((state_count, state_count), np.inf)
        sources = np.arange(state_count)[:, None]
        weights[sources, graph.successor] = planner.edge_cost + planner.entry_cost[graph.successor]
        state = int(rng.integers(state_count))
        assert planner.compute_cost_to_goal(state) == csgraph.dijkstra(weights, indices=state)[0]
