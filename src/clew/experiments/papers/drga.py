"""The claims of the DRGA paper (Yamashiro, Ueno and Takeda), which calls an episode a trial.

The paper's maze layouts are not available. A result that depends on the exact layout is reported as
NOT_COMPARABLE.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, FloatArray
from clew.experiments.papers.claims import (
    NOT_COMPARABLE,
    PUBLISHED_RUN_COUNT,
    Claim,
    RunGroups,
    get_verdict,
    infer_presence,
    is_above,
)
from clew.experiments.results import RunGroup
from clew.experiments.schema import read_float_column
from clew.experiments.statistics import estimate_mean, estimate_mean_conservatively, estimate_proportion

# For each figure, the kind of plot and the (world, learner) groups that it shows.
FIGURES: Final = {
    "Figure 8": ("lengths", [("key-door", "drga"), ("key-door", "hq")]),
    "Figure 10": ("lengths", [("reuse", "drga")]),
    "Figure 11": ("lengths", [("reuse", "hq, 120,000 trials")]),
}
# DRGA's last generation, and the last bin of the paper's plots for HQ-learning.
_FINAL_EPISODE_COUNTS: Final = {"drga": 7500, "hq": 600}
_MAX_PATH_LENGTH: Final = 1000
# On the maze `small`: the shortest path, and the path that reuses a policy.
_SHORTEST_PATH_LENGTH: Final = 28
_REUSE_PATH_LENGTH: Final = 38


class FinalEpisodeStatistics(NamedTuple):
    """Statistics of the last episodes of training."""

    failure_rates: FloatArray  # (run_count,)
    length_fractions: FloatArray  # By path length, the fraction of all runs' episodes that succeeded with it.

    @classmethod
    def from_group(cls, group: RunGroup) -> FinalEpisodeStatistics:
        curves, lengths = group.join_lengths_with_periods()
        cutoff = read_float_column(curves, "end_episode").max() - _FINAL_EPISODE_COUNTS[group.config["class"]]
        curves = curves.filter(read_float_column(curves, "end_episode") > cutoff)
        lengths = lengths.filter(read_float_column(lengths, "end_episode") > cutoff)
        _, run_indexes = np.unique(read_float_column(curves, "seed"), return_inverse=True)
        goal_counts = np.bincount(run_indexes, read_float_column(curves, "goals"))
        episode_counts = np.bincount(run_indexes, read_float_column(curves, "episodes"))
        length_counts = np.bincount(
            read_float_column(lengths, "length").astype(int),
            weights=read_float_column(lengths, "episodes"),
            minlength=_MAX_PATH_LENGTH + 1,
        )
        return cls(1 - goal_counts / episode_counts, length_counts / episode_counts.sum())

    def format_modal_lengths(self) -> str:
        fractions = self.length_fractions
        top_lengths = np.argsort(-fractions, kind="stable")[:3]
        parts = [f"{fractions[length]:.1%} at {length}" for length in top_lengths if fractions[length]]
        return ", ".join(parts) or "no successes"


def evaluate_claims(groups: RunGroups) -> Iterator[Claim]:
    """`groups` holds the results of drga.toml."""
    yield from _evaluate_small_maze(groups)
    yield from _evaluate_key_door_maze(groups)
    yield from _evaluate_random_walks(groups)
    yield from _evaluate_drga_on_reuse_maze(groups)
    yield from _evaluate_hq_on_reuse_maze(groups)


def _evaluate_small_maze(groups: RunGroups) -> Iterator[Claim]:
    drga = groups["small", "drga"]
    length_fractions = FinalEpisodeStatistics.from_group(drga).length_fractions
    shortest_fraction = length_fractions[_SHORTEST_PATH_LENGTH]
    yield Claim(
        source="§4.6",
        claim="DRGA does not always find the shortest path",
        published="it does not",
        ours=f"{shortest_fraction:.1%} of trials take it",
        verdict=get_verdict(infer_presence(shortest_fraction < 1, drga.summary.runs)),
    )
    yield Claim(
        source="§4.6",
        claim="Share of the route that reuses a policy",
        published="74.8%",
        ours=f"{length_fractions[_REUSE_PATH_LENGTH]:.1%} at {_REUSE_PATH_LENGTH} steps",
        verdict=NOT_COMPARABLE,
    )
    walled = groups["small, 10,1 walled", "drga"]
    yield Claim(
        source="§4.6",
        claim="DRGA fails with cell 10,1 walled",
        published="it fails",
        ours=_format_failed_controllers(walled),
        verdict=get_verdict(_is_majority(_find_failed_controllers(walled))),
    )


def _evaluate_key_door_maze(groups: RunGroups) -> Iterator[Claim]:
    for learner, name, published_failures, published_lengths in (
        ("drga", "DRGA", "31.1% fail", "47.0% at 87, 3.63% at 89, 2.95% at 85"),
        ("hq", "HQ-learning", "8.00% fail", "40.0% at 87, 21.0% at 89, 8.00% at 91"),
    ):
        group = groups["key-door", learner]
        claim = f"{name} mostly solves key-door"
        yield from _evaluate_failure_rate(
            group, "§5.1.4", claim, published_failures, is_failure_claimed=False
        )
        claim = f"{name}'s commonest path lengths on key-door"
        yield _report_modal_lengths(group, "Table 2", claim, published_lengths)
    drga = groups["key-door", "drga"]
    has_failures = infer_presence(bool(_find_failed_controllers(drga).any()), drga.summary.runs)
    yield Claim(
        source="§5.1.4",
        claim="Every DRGA run on key-door forms a successful agent",
        published="none of 100 fails",
        ours=_format_failed_controllers(drga),
        verdict=get_verdict(has_failures, claimed=False),
    )


def _evaluate_random_walks(groups: RunGroups) -> Iterator[Claim]:
    short_walks = groups["key-door, 1,000 steps", "random"]
    has_no_success = np.isnan(short_walks.get_column("steps_to_first_goal")[:, 0])
    yield Claim(
        source="§5.1.1",
        claim="20,000 random walks of 1,000 steps never arrive",
        published="none arrives",
        ours=f"{has_no_success.sum()} of {has_no_success.size} runs never arrive",
        verdict=get_verdict(_is_majority(has_no_success)),
    )
    long_walks = groups["key-door, 10,000 steps", "random"]
    min_lengths = long_walks.tables.lengths.group_by("seed").aggregate([("length", "min")])
    median_min_length = np.median(read_float_column(min_lengths, "length_min"))
    yield Claim(
        source="§5.1.1",
        claim="The shortest of 3,000 random walks of 10,000 steps",
        published="1,174 steps",
        ours=f"{median_min_length:,.0f} steps (median of runs, to 10 steps)",
        verdict=NOT_COMPARABLE,
    )


def _evaluate_drga_on_reuse_maze(groups: RunGroups) -> Iterator[Claim]:
    drga = groups["reuse", "drga"]
    yield from _evaluate_failure_rate(
        drga, "§5.2.2", "DRGA mostly solves reuse", "18.8% fail", is_failure_claimed=False
    )
    yield _report_modal_lengths(
        drga, "Table 3", "DRGA's commonest path lengths on reuse", "24.0% at 145, 18.2% at 131, 9.73% at 155"
    )
    reduction = estimate_mean_conservatively(
        _compute_failure_rates(groups["key-door", "drga"]) - _compute_failure_rates(drga)
    )
    yield Claim(
        source="§5.2.3",
        claim="DRGA fails less on reuse than on key-door",
        published="by 12.3%",
        ours=reduction.clip(-1, 1).format_direction(".1%", "by {}", "it fails more, by {}"),
        verdict=get_verdict(is_above(reduction, 0)),
    )


def _evaluate_hq_on_reuse_maze(groups: RunGroups) -> Iterator[Claim]:
    short_hq = groups["reuse", "hq"]
    long_hq = groups["reuse", "hq, 120,000 trials"]
    for group, trial_count, published in ((short_hq, 60_000, "67.0% fail"), (long_hq, 120_000, "71.0% fail")):
        claim = f"HQ-learning mostly fails reuse in {trial_count:,} trials"
        yield from _evaluate_failure_rate(group, "§5.2.4", claim, published, is_failure_claimed=True)
    claim = "HQ-learning's commonest path lengths on reuse"
    yield _report_modal_lengths(long_hq, "Table 4", claim, "4.00% at 161, 4.00% at 164, 3.00% at 153")
    reduction = estimate_mean_conservatively(
        _compute_failure_rates(short_hq) - _compute_failure_rates(long_hq)
    )
    yield Claim(
        source="§5.2.4",
        claim="Twice the trials do not help HQ-learning",
        published="a loss of 4.0%",
        ours=reduction.clip(-1, 1).format_direction(".1%", "a gain of {}", "a loss of {}"),
        verdict=get_verdict(infer_presence(is_above(reduction, 0), long_hq.summary.runs), claimed=False),
    )
    drga_million_steps = groups["reuse", "drga"].get_column("steps")[:, 0] / 1e6
    hq_million_steps = long_hq.get_column("steps")[:, 0] / 1e6
    yield Claim(
        source="§5.2.4",
        claim="HQ-learning was given more steps than DRGA",
        published="106.61 against 97.01 million",
        ours=f"{hq_million_steps.mean():.2f} against {drga_million_steps.mean():.2f} million",
        verdict=get_verdict(is_above(estimate_mean_conservatively(hq_million_steps - drga_million_steps), 0)),
    )


def _evaluate_failure_rate(
    group: RunGroup, source: str, claim: str, published: str, is_failure_claimed: bool
) -> Iterator[Claim]:
    """Test both the last episodes of training and the final controllers. The paper could mean either."""
    failure_rates = _compute_failure_rates(group)
    yield Claim(
        source=source,
        claim=f"{claim}: last trials",
        published=published,
        ours=f"{estimate_mean(failure_rates).format('.1%')} fail",
        verdict=get_verdict(_is_majority(failure_rates), claimed=is_failure_claimed),
    )
    yield Claim(
        source=source,
        claim=f"{claim}: final controllers",
        published=published,
        ours=_format_failed_controllers(group),
        verdict=get_verdict(_is_majority(_find_failed_controllers(group)), claimed=is_failure_claimed),
    )


def _report_modal_lengths(group: RunGroup, source: str, claim: str, published: str) -> Claim:
    measured = FinalEpisodeStatistics.from_group(group).format_modal_lengths()
    return Claim(source, claim, published, measured, NOT_COMPARABLE)


def _compute_failure_rates(group: RunGroup) -> FloatArray:
    return FinalEpisodeStatistics.from_group(group).failure_rates


def _find_failed_controllers(group: RunGroup) -> BoolArray:
    """Return, for each run, whether its final greedy controller can fail to reach the goal."""
    return group.get_column("success")[:, -1] < 1


def _format_failed_controllers(group: RunGroup) -> str:
    has_failed = _find_failed_controllers(group)
    return f"{has_failed.sum()} of {len(has_failed)} final controllers fail"


def _is_majority(proportions: FloatArray | BoolArray) -> bool | None:
    """Test whether the mean over runs is above one half.

    A small sample uses the Wilson interval, because the bootstrap's is too narrow if a few runs agree.
    """
    values = proportions.astype(float)
    is_small_sample = len(values) < PUBLISHED_RUN_COUNT
    estimate = estimate_proportion(values) if is_small_sample else estimate_mean_conservatively(values)
    return is_above(estimate, 0.5)
