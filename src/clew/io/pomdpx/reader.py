"""Read a POMDPX file as a world, whose features are the file's variables."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from clew.core.features import EMPTY_RECORD_NAME, Feature, FeatureKind, FeatureTable, format_record
from clew.core.gym_names import is_numeric_action
from clew.core.lazy import LazySequence
from clew.core.pomdp import POMDP
from clew.core.spaces import Spaces
from clew.envs.options import WorldOptions
from clew.envs.world import Source, World
from clew.errors import InputError
from clew.files import hash_files, read_bytes
from clew.io.discounted_task import build_discounted_task
from clew.io.pomdpx.flattening import FlatModel, flatten_model
from clew.io.pomdpx.model import FactoredPomdp, Variable
from clew.io.pomdpx.parser import parse_pomdpx

logger = logging.getLogger(__name__)

_MAX_CACHED_NAME_COUNT: Final = 100_000


def read_pomdpx(path: Path, options: WorldOptions) -> World:
    """Read the POMDPX file at `path`. `options` may set the discount and a step limit."""
    options.validate_applicable("max_steps discount rules rules_seconds", "a POMDPX file")
    logger.info("Reading %s", path)
    content = read_bytes(path)
    try:
        factored_model = parse_pomdpx(content)
        flat_model = flatten_model(factored_model)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    feature_names = _choose_feature_names(factored_model)
    spaces = _build_spaces(factored_model, flat_model, feature_names)
    model = POMDP(spaces, flat_model.outcomes, flat_model.initial)
    return World(
        str(path),
        spaces,
        (build_discounted_task(model, options.discount or factored_model.discount, options),),
        options,
        source=Source(str(path.resolve()), hash_files({"world": path})),
        state_variables=_build_feature_table(flat_model.state_values, feature_names),
        description=factored_model.description,
        has_string_actions=all(map(is_numeric_action, spaces.actions)),
    )


def _choose_feature_names(model: FactoredPomdp) -> dict[Variable, str]:
    """Name the state and observation variables. The pair `robot_0` and `robot_1` is `robot`.

    Any other pair has its `vnameCurr`, as does every pair if two of the short names would be equal.
    """
    variables = [*(state.current for state in model.states), *model.observations]
    full_names = {variable: variable.name for variable in variables}
    short_names = dict(full_names)
    for state in model.states:
        stem = state.current.name.removesuffix("_1")
        if stem and state.previous.name == f"{stem}_0":
            short_names[state.current] = stem
    return short_names if len(set(short_names.values())) == len(variables) else full_names


def _build_feature_table(
    columns: Mapping[Variable, NDArray[Any]], names: Mapping[Variable, str]
) -> FeatureTable:
    """Build the table of the variables in `columns`, in the order of `names`."""
    variables = [variable for variable in names if variable in columns]
    features = tuple(
        Feature(
            names[variable],
            FeatureKind.CATEGORICAL if variable.value_names else FeatureKind.INTEGER,
            variable.value_names,
            is_optional=bool(np.isnan(columns[variable]).any()),
        )
        for variable in variables
    )
    return FeatureTable(features, np.array([columns[variable] for variable in variables], float).T)


def _build_spaces(
    model: FactoredPomdp, flat_model: FlatModel, feature_names: Mapping[Variable, str]
) -> Spaces:
    actions = _list_action_names(model.actions)
    features = None
    names: Sequence[str] = [EMPTY_RECORD_NAME]
    if flat_model.observation_values:
        features = _build_feature_table(flat_model.observation_values, feature_names)
        names = LazySequence(len(features), partial(_format_row, features), _MAX_CACHED_NAME_COUNT)
    allowed = np.ones((len(names), len(actions)), bool)
    return Spaces(actions, names, allowed, has_goal=False, features=features)


def _format_row(table: FeatureTable, row: int) -> str:
    return format_record(table.get_record(row))


def _list_action_names(variables: Sequence[Variable]) -> tuple[str, ...]:
    """With several action variables, an action is a combination, such as `move=left,arm=up`."""
    value_names = [
        [variable.get_value_name(value) for value in range(variable.size)] for variable in variables
    ]
    if len(variables) == 1:
        return tuple(value_names[0])
    return tuple(
        format_record({variable.name: name for variable, name in zip(variables, combination, strict=True)})
        for combination in itertools.product(*value_names)
    )
