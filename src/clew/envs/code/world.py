"""Build the world of a code model from its enumerated outcomes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from clew.array_types import FloatArray, IndexArray
from clew.core.features import EMPTY_RECORD_NAME, FeatureTable, format_record
from clew.core.gym_names import is_numeric_action
from clew.core.objective import Objective, ReachAvoid
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.spaces import Ending, Spaces
from clew.core.transitions import InitialDistribution, TransitionTable
from clew.envs.code.docstrings import list_method_docstrings
from clew.envs.code.enumeration import Enumeration, enumerate_model
from clew.envs.code.interface import CodeModel, ObservationKey, Outcome, parse_actions, validate_members
from clew.envs.code.replay_rng import NotEnumerableError
from clew.envs.code.state_variables import flatten_state
from clew.envs.labeling import build_default_labeling
from clew.envs.options import WorldOptions
from clew.envs.properties import apply_property
from clew.envs.property_syntax import Property
from clew.envs.world import Task, World
from clew.errors import InputError

logger = logging.getLogger(__name__)


def build_code_world(name: str, model: CodeModel, options: WorldOptions) -> World:
    """Enumerate `model` as a world. `options` may replace its discount and step limit, or set a property."""
    logger.info("Enumerating %s", name)
    try:
        validate_members(model)
        actions = parse_actions(model.actions)
        objective = _build_objective(model, options)
        enumeration = enumerate_model(model, actions, objective.step_limit)
        world = _build_world(name, tuple(map(str.__str__, actions)), enumeration, objective, options)
        return replace(
            world,
            description=str(type(model).__doc__ or ""),
            definitions=list_method_docstrings(type(model)),
            has_string_actions=all(map(is_numeric_action, actions)),
        )
    except NotEnumerableError as error:
        raise NotEnumerableError(f"{name} cannot be enumerated: {error}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__


def _build_objective(model: CodeModel, options: WorldOptions) -> Objective:
    if options.property:
        if options.max_steps or options.discount:
            raise InputError("a property has no step limit and no discount. Pass one or the other.")
        return ReachAvoid()
    defaults = WorldOptions.parse({"max_steps": model.max_steps, "discount": model.discount}, "member")
    options = options.fill_defaults(defaults)
    if options.max_steps is None and options.discount in (None, 1):
        raise InputError("its discount is 1, so episodes need a limit. Set max_steps, or pass --max-steps.")
    return Objective(options.max_steps, options.discount or 1.0, max_risk=options.risk)


def _build_world(
    name: str, actions: tuple[str, ...], enumeration: Enumeration, objective: Objective, options: WorldOptions
) -> World:
    state_indexes, initial, rows = _add_final_states(enumeration, len(actions))
    outcomes = [outcome for row in rows for outcome in row]
    spaces, observations = _build_spaces(actions, [outcome.observation for outcome in (*initial, *outcomes)])
    is_final = np.array([outcome.terminated for outcome in (*initial, *outcomes)], bool)
    spaces = _mark_optional_features(spaces, observations[~is_final])
    table = TransitionTable(
        indptr=np.cumsum([0, *map(len, rows)]).astype(np.uint32),
        probability=np.array([probability for row in rows for probability in row.values()]),
        next_state=np.array([state_indexes[outcome.state] for outcome in outcomes], np.uint32),
        observation=observations[len(initial) :].copy(),
        reward=np.array([outcome.reward for outcome in outcomes]),
        ending=np.array([outcome.terminated * Ending.TERMINATED for outcome in outcomes], np.uint8),
    )
    initial_distribution = InitialDistribution(
        probability=np.array(list(initial.values())),
        state=np.array([state_indexes[outcome.state] for outcome in initial], np.uint32),
        observation=observations[: len(initial)].copy(),
    )
    problem = Problem(POMDP(spaces, table, initial_distribution), objective)
    labeling = build_default_labeling(problem)
    costs = {cost_name: partial(np.copy, column) for cost_name, column in _collect_costs(outcomes).items()}
    labeling = labeling._replace(rewards={**labeling.rewards, **costs})
    if options.property:
        specification = Property.parse(options.property)
        labeling = labeling._replace(specification=specification)
        problem = apply_property(problem.model, specification, labeling, options.risk)
    task = Task(problem, options.drop_belief_options(), labeling=labeling)
    state_variables = FeatureTable.from_records([flatten_state(state) for state in state_indexes])
    return World(name, problem.spaces, (task,), options, state_variables=state_variables)


def _add_final_states(enumeration: Enumeration, action_count: int) -> Enumeration:
    """Add the states in which no episode acts. Each repeats its first incoming outcome, as a self-loop."""
    state_indexes = dict(enumeration.state_indexes)
    rows = list(enumeration.rows)
    for row in enumeration.rows:
        for outcome in row:
            if outcome.state not in state_indexes:
                state_indexes[outcome.state] = len(state_indexes)
                rows += [{outcome: 1.0}] * action_count
    return Enumeration(state_indexes, enumeration.initial, rows)


def _build_spaces(actions: tuple[str, ...], keys: Sequence[ObservationKey]) -> tuple[Spaces, IndexArray]:
    """Return the spaces that have the observations `keys`, and the index of each of `keys` in them."""
    distinct_keys = list(dict.fromkeys(keys))
    names = [key for key in distinct_keys if isinstance(key, str)]
    records = [dict(key or ()) for key in distinct_keys if not isinstance(key, str)]
    features = None
    if any(records):
        if names:
            raise InputError(
                "its observations must be all dicts or all names, apart from None; "
                f"got {next(filter(None, records))!r:.80} and {names[0]!r:.80}."
            )
        features = FeatureTable.from_records(records)
        names = [format_record(features.get_record(row)) for row in range(len(features))]
    elif records and EMPTY_RECORD_NAME in names:
        raise InputError(f"it observes both None and {EMPTY_RECORD_NAME!r}, which is the name of None.")
    else:
        names = [key if isinstance(key, str) else EMPTY_RECORD_NAME for key in distinct_keys]
    # Records that differ only in the order of their features have the same name.
    row_by_name = {name: row for row, name in enumerate(names)}
    allowed = np.ones((len(row_by_name), len(actions)), bool)
    spaces = Spaces(actions, list(row_by_name), allowed, has_goal=False)
    if features is not None:
        spaces = replace(spaces, features=features.select_rows(list(row_by_name.values())))
    index_by_key = {
        key: spaces.observation_index[name] for key, name in zip(distinct_keys, names, strict=True)
    }
    return spaces, np.array([index_by_key[key] for key in keys], np.uint32)


def _mark_optional_features(spaces: Spaces, observations: IndexArray) -> Spaces:
    """Make a feature optional only if it is absent from one of `observations`, on which a controller acts."""
    if spaces.features is None:
        return spaces
    is_optional = np.isnan(spaces.features.values[np.unique(observations)]).any(axis=0).tolist()
    features = tuple(
        structs.replace(feature, is_optional=flag)
        for feature, flag in zip(spaces.features.features, is_optional, strict=True)
    )
    return replace(spaces, features=replace(spaces.features, features=features))


def _collect_costs(outcomes: Sequence[Outcome]) -> dict[str, FloatArray]:
    """Return each named cost of each outcome. One that an outcome omits is 0."""
    columns: dict[str, FloatArray] = {}
    for index, outcome in enumerate(outcomes):
        for name, cost in outcome.costs:
            if name not in columns:
                columns[name] = np.zeros(len(outcomes))
            columns[name][index] = cost
    return columns
