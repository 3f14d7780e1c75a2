"""Scout on a log: fit a model to the training rows, and plan on it once."""

import math
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.core.features import format_record
from clew.core.lazy import LazySequence
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.evaluation.log_split import LogSplit
from clew.evaluation.logged_returns import LoggedReturns
from clew.jit.timer import start_timer
from clew.model_learning.latent.emissions import SparseEmissions
from clew.model_learning.latent.model import LatentModel
from clew.model_learning.latent.problem import (
    MIN_TRIED_COUNT,
    ObservationWeights,
    UnseenOutcome,
    build_problem,
    compute_unseen_probability,
    mix_problems,
)
from clew.model_learning.learned_problem import adapt_controller
from clew.planning.base import Solved, SolveOptions
from clew.planning.plan import Plan

_MIN_PLANNING_SECONDS: Final = 1e-3


@dataclass(frozen=True)
class OfflineConfig:
    # The fraction of the time limit, and of the reported progress, for fitting. Planning has the rest.
    fitting_fraction: float = 0.6
    # More gives a better controller, and is slower.
    planning_effort: float = 0.25
    # The planning time after the user stops the fit. More gives a better controller, and a slower exit.
    interrupted_planning_seconds: float = 0.1
    # The most rules, if the planner's first result has no trees, as when it is interrupted.
    fallback_rule_count: int = 200
    # See `compute_unseen_probability`. Higher keeps the plan closer to the states and actions of the log.
    # A dense model needs more: it may merge a rare state, which the plan would make common, with another.
    sparse_unseen_scale: float = 0.5
    dense_unseen_scale: float = 3
    # A dense model is planned on a sample of this many records. More give finer trees, and are slower.
    max_record_count: int = 256


_CONFIG: Final = OfflineConfig()


class _Alphabet(NamedTuple):
    """The observations of a planning problem, which are records of the log."""

    spaces: Spaces
    records: IntArray  # In ascending order.
    sample_counts: IntArray | None  # How often each was drawn, if they may be only a sample.
    log_observations: IntArray  # For each, one of the log's observations that has it.


def solve_offline(
    split: LogSplit, options: SolveOptions, max_nodes: int | None, max_rules: int | None
) -> Solved:
    """Return a controller for `split.dataset`, and the learned model. Neither depends on held-out rows."""
    fitting_fraction = _CONFIG.fitting_fraction
    max_seconds = options.seconds or math.inf
    with start_timer() as timer:
        try:
            is_stopped = not all(
                options.progress_callback(fitting_fraction * progress)
                for progress in split.fit(lambda: timer.seconds > fitting_fraction * max_seconds)
            )
        except KeyboardInterrupt:
            is_stopped = True
        alphabet = (
            _list_named_observations(split) if split.dataset.spaces.features is None else _list_records(split)
        )
        models = _list_planning_models(split)
        scale = _CONFIG.sparse_unseen_scale if models[0].is_sparse else _CONFIG.dense_unseen_scale
        problem = mix_problems([_build_problem(split, model, alphabet, scale) for model in models])
        seconds_left = max(max_seconds - timer.seconds, _MIN_PLANNING_SECONDS)
    if is_stopped:
        seconds_left = _CONFIG.interrupted_planning_seconds

    def report_planning_progress(progress: float) -> bool:
        return is_stopped or options.progress_callback(fitting_fraction + (1 - fitting_fraction) * progress)

    initial_controller = options.initial_controller
    if initial_controller:
        columns = (array[:, alphabet.log_observations] for array in initial_controller)
        initial_controller = adapt_controller(RuleTable.of(*columns), problem.spaces)
    planning_options = SolveOptions(
        options.rng,
        seconds_left if seconds_left < math.inf else None,
        report_planning_progress,
        initial_controller,
    )
    plan = Plan(nodes=max_nodes, max_rules=max_rules, effort=_CONFIG.planning_effort)
    solved = plan.solve(problem, planning_options)
    is_stopped |= solved.stopped

    spaces = split.dataset.spaces
    table = solved.table
    trees = None
    if spaces.features is not None:
        # A table of bins cannot read real values. With a limit on rules, the planner always returns trees.
        trees = (
            solved.trees
            or Plan(nodes=max_nodes, max_rules=_CONFIG.fallback_rule_count)
            .solve(
                problem,
                SolveOptions(options.rng, _CONFIG.interrupted_planning_seconds, initial_controller=table),
            )
            .trees
        )
        assert trees is not None
        trees = replace(trees, features=spaces.features.features)  # It accepts the ignored features too.
        table = trees.to_table(spaces)
    extras = {"model": lambda fit_if_missing: _export_model(split, alphabet)}
    return Solved(table, extras, is_stopped, trees=trees)


def _list_planning_models(split: LogSplit) -> list[LatentModel]:
    """Return the best model and, if it is dense, the plausible ones of its family. A plan must suit all."""
    best, *others = split.selection.plausible
    family = [model for model in others if not model.is_sparse and model.is_confounded == best.is_confounded]
    return [best] if best.is_sparse else [best, *family]


def _build_problem(split: LogSplit, model: LatentModel, alphabet: _Alphabet, unseen_scale: float) -> Problem:
    """The fewer times a state-action was tried, the likelier it is to end as badly as the worst episode."""
    action_totals = model.action_totals[: model.vocabulary.action_count]
    probability = np.maximum(
        action_totals < MIN_TRIED_COUNT, compute_unseen_probability(action_totals, unseen_scale)
    )
    worst_return = LoggedReturns.from_episodes(split.training_episodes, split.dataset.objective).worst
    unseen = UnseenOutcome(probability, min(worst_return, 0.0))
    min_reward = min(float(split.training_episodes.reward.min()), 0.0)
    return build_problem(
        model, _weigh_records(model, alphabet), alphabet.spaces, split.model_objective, unseen, min_reward
    )


def _export_model(split: LogSplit, alphabet: _Alphabet) -> Problem:
    """Return the model without pessimism. A learned model's last observation is reserved."""
    spaces = alphabet.spaces
    names = [*spaces.observations, "unknown"]
    spaces = Spaces(spaces.actions, names, np.ones((len(names), len(spaces.actions)), bool), spaces.has_goal)
    return _build_problem(
        split, split.selection.plausible[0], alphabet._replace(spaces=spaces), unseen_scale=0
    )


def _list_named_observations(split: LogSplit) -> _Alphabet:
    """Keep the log's observations, and on each make only the actions available that were tried on it."""
    spaces = split.dataset.spaces
    steps = split.training_steps
    has_action = steps.next_action >= 0
    is_tried = np.zeros_like(spaces.allowed)
    is_tried[steps.record[has_action], steps.next_action[has_action]] = True
    available: BoolArray = is_tried | ~is_tried.any(axis=1, keepdims=True)
    spaces = replace(spaces, available=None if available.all() else available, is_open_ended=False)
    records = np.arange(len(available))
    return _Alphabet(spaces, records, None, records)


def _list_records(split: LogSplit) -> _Alphabet:
    """Use the records of the training rows, or a sample of them, with their bins' upper edges as features."""
    steps = split.training_steps
    emissions = split.selection.plausible[0].emissions
    rows = np.flatnonzero(steps.has_record)
    if (
        not isinstance(emissions, SparseEmissions)
        and len(np.unique(steps.record[rows])) > _CONFIG.max_record_count
    ):
        rows = np.random.default_rng(split.seed).choice(rows, _CONFIG.max_record_count, replace=False)
    records, first_indexes, counts = np.unique(steps.record[rows], return_index=True, return_counts=True)
    assert steps.vocabulary.record_features is not None
    features = steps.vocabulary.record_features.select_rows(records)
    log_spaces = split.dataset.spaces
    spaces = Spaces(
        actions=log_spaces.actions,
        observations=LazySequence(len(records), lambda index: format_record(features.get_record(index))),
        allowed=np.ones((len(records), len(log_spaces.actions)), bool),
        has_goal=log_spaces.has_goal,
        features=features,
    )
    log_observations = split.training_episodes.observation[rows[first_indexes]]
    return _Alphabet(spaces, records, counts, log_observations)


def _weigh_records(model: LatentModel, alphabet: _Alphabet) -> ObservationWeights:
    """Return the relative frequency with which each state emits each of the alphabet's records."""
    emissions = model.emissions
    records = alphabet.records
    if isinstance(emissions, SparseEmissions):
        entries = np.flatnonzero(np.isin(emissions.record, records))
        entries = entries[np.argsort(emissions.state[entries], kind="stable")]
        observations = np.searchsorted(records, emissions.record[entries])
        return ObservationWeights(
            emissions.state[entries], observations, emissions.probability[entries], False
        )
    visit_counts = emissions.counts[0].sum(axis=1)  # By previous action and state.
    if not emissions.depends_on_action:
        visit_counts = visit_counts.sum(axis=0, keepdims=True)
    weights = np.array(
        [
            emissions.compute_likelihoods(records, np.full(len(records), action)).T
            for action in range(len(visit_counts))
        ]
    )
    if alphabet.sample_counts is not None:
        # The records were drawn from the mixture of all states, so these are importance weights.
        weights *= alphabet.sample_counts / np.tensordot(visit_counts, weights)
    return ObservationWeights.from_array(weights)
