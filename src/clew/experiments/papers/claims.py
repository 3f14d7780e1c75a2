"""A paper's claim, and the three-valued tests that give its verdict. None means inconclusive."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from clew.experiments.results import RunGroup
from clew.experiments.statistics import Estimate

HOLDS: Final = "holds"
FAILS: Final = "does not hold"
INCONCLUSIVE: Final = "too few runs to tell"
NOT_COMPARABLE: Final = "cannot be judged on a stand-in maze"
PUBLISHED_RUN_COUNT: Final = 100

type RunGroups = Mapping[tuple[str, str], RunGroup]  # By world and learner.


class Claim(NamedTuple):
    """The field names are JSON keys and CSV columns."""

    source: str  # A section or a table of the paper.
    claim: str
    published: str  # The paper's result.
    ours: str  # The measured result.
    verdict: str  # HOLDS, FAILS, INCONCLUSIVE or NOT_COMPARABLE.


def is_above(estimate: Estimate, threshold: float) -> bool | None:
    """Return whether the confidence interval is above or below `threshold`, or None if it is neither."""
    if estimate.low is None or estimate.high is None or estimate.low <= threshold <= estimate.high:
        return None
    return estimate.low > threshold


def infer_presence(is_detected: bool | None, run_count: int) -> bool | None:
    """Return whether an effect exists. Ruling it out takes as many runs as the papers used.

    With fewer, a rare event or a small effect could go undetected.
    """
    if is_detected:
        return True
    return None if run_count < PUBLISHED_RUN_COUNT else False


def get_verdict(observed: bool | None, claimed: bool = True) -> str:
    if observed is None:
        return INCONCLUSIVE
    return HOLDS if observed == claimed else FAILS
