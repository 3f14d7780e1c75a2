"""What a learner reports about the rules that it was given."""

from typing import NamedTuple


class EdgeFinding(NamedTuple):
    """An edge that did not behave as the rules predict."""

    state: str
    action: int
    next_state: str
    success_count: int
    attempt_count: int
    is_blocked: bool
    is_unmapped: bool = False  # Whether the rules lack the edge.
    is_target_visited: bool = True  # Whether any edge into `next_state` has succeeded.
