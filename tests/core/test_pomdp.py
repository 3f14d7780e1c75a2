import numpy as np
from support import load_maze


def test_replace_initial_reuses_cached_goal_distances():
    model = load_maze("S..G").tasks[0].model
    distances = model.goal_distances
    replaced = model.replace_initial(model.initial._replace(state=np.array([1], np.uint32)))
    assert replaced.goal_distances is distances
    assert replaced.max_start_distance == 2
