"""The states of `Pilot`'s behavior."""

from enum import Enum
from typing import Literal

type Status = Literal["moving", "arrived", "waiting", "no route", "stuck"]


class BehaviorState(Enum):
    """Each value has the `status` and the `reason` that `Pilot` reports."""

    IDLE = "waiting", "the trip has not started"
    FOLLOWING = "moving", "it is following its route"
    ARRIVED = "arrived", "it is at the goal"
    YIELDING = "waiting", "the next location is blocked, and is expected to clear"
    LOCALIZING = "waiting", "its pose is uncertain"
    DOUBTING = "waiting", "the scan does not match the map at the given pose"
    HOLDING = "waiting", "the next move is unsafe from a possible pose"
    UNREACHABLE = "no route", "the map, the zones and the rules permit no route to the goal"
    # The recovery states.
    BACKING_OFF = "no route", "every route is blocked, and it is not yet time to retry one"
    RETRYING = "moving", "it is retrying a blocked route"
    ESCAPING = "moving", "it is heading for the nearest free cell"
    TRAPPED = "no route", "it is not in free space, and no safe path leads there"
    STUCK = "stuck", "it has collided repeatedly with no progress"

    def __init__(self, status: Status, reason: str) -> None:
        self.status = status
        self.reason = reason
