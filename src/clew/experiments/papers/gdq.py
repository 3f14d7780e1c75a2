"""The claims of the Guided Dyna-Q paper (Hayamizu et al.) about its Figure 3, in sections 4.3 and 5."""

from collections.abc import Iterator
from typing import Final

from clew.experiments.papers.claims import Claim, RunGroups, get_verdict, infer_presence, is_above
from clew.experiments.results import RunGroup
from clew.experiments.statistics import Estimate, estimate_mean_conservatively

# For each figure, the kind of plot and the (world, learner) groups that it shows.
FIGURES: Final = {
    "Figure 3": ("curves", [("doors", learner) for learner in ("q-learning", "dyna-q", "darling", "gdq")])
}
_EPISODES_BEFORE_SWITCH: Final = 100
_EPISODES_AFTER_SWITCH: Final = 10


def evaluate_claims(groups: RunGroups) -> Iterator[Claim]:
    """`groups` holds the results of gdq.toml."""
    gdq = groups["doors", "gdq"]
    darling = groups["doors", "darling"]
    yield _evaluate_nonnegative_return(gdq)
    yield _evaluate_nonnegative_return(darling)
    yield _evaluate_task_switch(gdq, is_drop_claimed=False)
    yield _evaluate_task_switch(darling, is_drop_claimed=True)
    for baseline in ("q-learning", "dyna-q", "darling"):
        yield _evaluate_efficiency(gdq, groups["doors", baseline])


def _evaluate_nonnegative_return(group: RunGroup) -> Claim:
    returns = group.compute_curve().returns
    min_return = estimate_mean_conservatively(returns[:, returns.mean(axis=0).argmin()])
    return Claim(
        source="§4.3",
        claim=f"{group.learner}'s mean return is never negative",
        published="never",
        ours=f"at its lowest, {min_return.format('.1f')}",
        verdict=get_verdict(is_above(min_return, 0)),
    )


def _evaluate_task_switch(group: RunGroup, is_drop_claimed: bool) -> Claim:
    drop = _estimate_drop_at_switch(group)
    has_drop = infer_presence(is_above(drop, 0), group.summary.runs)
    verb = "falls" if is_drop_claimed else "does not fall"
    return Claim(
        source="§4.3",
        claim=f"{group.learner}'s return {verb} when the task changes",
        published="it falls" if is_drop_claimed else "no fall",
        ours=drop.format_direction(".1f", "a fall of {}", "a rise of {}"),
        verdict=get_verdict(has_drop, claimed=is_drop_claimed),
    )


def _estimate_drop_at_switch(group: RunGroup) -> Estimate:
    """Estimate the optimality gap at the start of the second task, minus that at the end of the first."""
    curve = group.compute_curve()
    optimum = group.get_column("optimum")
    switch = int((curve.positions <= curve.task_starts[0]).sum())
    gap_before = optimum[:, 0] - curve.returns[:, switch - _EPISODES_BEFORE_SWITCH : switch].mean(axis=1)
    gap_after = optimum[:, 1] - curve.returns[:, switch : switch + _EPISODES_AFTER_SWITCH].mean(axis=1)
    return estimate_mean_conservatively(gap_after - gap_before)


def _evaluate_efficiency(gdq: RunGroup, baseline: RunGroup) -> Claim:
    regret = gdq.get_column("regret").sum(axis=1)
    baseline_regret = baseline.get_column("regret").sum(axis=1)
    saving = estimate_mean_conservatively(baseline_regret - regret)
    return Claim(
        source="§5",
        claim=f"gdq learns more efficiently than {baseline.learner}",
        published="it does",
        ours=f"regret {regret.mean():,.0f} against {baseline_regret.mean():,.0f}: "
        f"{saving.format_direction(',.0f', '{} less', '{} more')}",
        verdict=get_verdict(is_above(saving, 0)),
    )
