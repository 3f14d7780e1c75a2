"""Evaluate a PRISM model's variables and observables on its states.

Storm 2.0's own observation valuations are not used: they give every `observable` the value of the first.
"""

import logging
from collections.abc import Collection, Mapping
from typing import Any, Final, NamedTuple

import numpy as np
lazy import stormpy

from clew.array_types import FloatArray, IntArray
from clew.core.features import Feature, FeatureKind, FeatureTable, decode_value, format_record
from clew.errors import InputError
from clew.io.prism_source import OBSERVABLE_PREFIX, PrismSource

logger = logging.getLogger(__name__)

_FRACTION_SCALE: Final = 2**62


class Column(NamedTuple):
    kind: FeatureKind
    values: FloatArray


class Observations(NamedTuple):
    """The distinct observations of a model."""

    features: FeatureTable  # A row for each observation.
    state_observations: IntArray  # The row of each state.
    storm_numbers: IntArray  # For each row, Storm's number for that observation.


def format_probe_labels(source: PrismSource) -> str:
    """Return a label for each observable, whose first operand is that observable's expression.

    Storm exposes the expressions of labels, but not those of formulas or observables.
    """
    formulas = [OBSERVABLE_PREFIX + name for name in source.observables]
    return "".join(f'label "{formula}" = {formula} != {formula};\n' for formula in formulas)


def format_observable_declarations(source: PrismSource, probed_program: Any) -> str:
    """Return the declarations with which to build `source`, given its program with `format_probe_labels`.

    Each observable has a label of the same form, which holds where it has a fractional value.
    """
    lines = []
    for name in source.observables:
        formula = OBSERVABLE_PREFIX + name
        expression = get_observable_expression(probed_program, name)
        rounded = formula if expression.has_boolean_type() else f"floor({formula})"
        lines.append(f'label "{formula}" = {formula} != {rounded};')
        observed = rounded if expression.has_rational_type() else formula
        lines.append(f'observable "{formula}_class" = {observed};')
    return "".join(f"{line}\n" for line in lines)


def get_observable_expression(program: Any, name: str) -> Any:
    """Return an observable's expression in a program that has a label for each observable."""
    return program.get_label_expression(OBSERVABLE_PREFIX + name).get_operand(0)


def list_variables(program: Any) -> list[str]:
    """Return the names of the state variables of `program`."""
    variables = [*program.global_boolean_variables, *program.global_integer_variables]
    for module in program.modules:
        variables += [*module.boolean_variables, *module.integer_variables]
    return [variable.name for variable in variables]


def evaluate_variables(program: Any, model: Any, names: Collection[str]) -> FeatureTable:
    """Return the value of each of the variables `names` in each state of `model`."""
    columns = {}
    for name in names:
        if not program.has_constant(name):
            columns[name] = _read_column(
                model.state_valuations, program.expression_manager.get_variable(name)
            )
            continue
        # Storm converts a variable that no command assigns to a constant.
        definition = program.get_constant(name).definition
        if definition.has_boolean_type():
            columns[name] = Column(
                FeatureKind.BOOLEAN, np.full(model.nr_states, definition.evaluate_as_bool())
            )
        else:
            columns[name] = Column(
                FeatureKind.INTEGER, np.full(model.nr_states, definition.evaluate_as_int())
            )
    return build_feature_table(columns, model.nr_states)


def evaluate_observables(
    source: PrismSource, program: Any, model: Any, state_variables: FeatureTable
) -> Observations:
    """Return the observations of the POMDP `model`, in Storm's order."""
    numbers = np.array(model.observations)
    _, states, state_observations = np.unique(numbers, return_index=True, return_inverse=True)
    real_names = [
        name for name in source.observables if not model.labeling.get_states(OBSERVABLE_PREFIX + name).empty()
    ]
    if real_names:
        # Storm truncates them, so the states of one of its observations may have different values.
        logger.warning(
            "The observable %r has fractional values, which are observed exactly, as in PRISM. "
            "Storm observes only integers: for its reading, apply floor().",
            real_names[0],
        )
        states = np.arange(model.nr_states)

    columns = get_columns(state_variables.select_rows(states), source.observed_variables)
    valuations = model.state_valuations.select_entities(states.tolist())
    for name in source.observables:
        column = _evaluate_observable(program, valuations, name, is_fractional=name in real_names)
        if not np.array_equal(columns.setdefault(name, column).values, column.values):
            raise InputError(f"The observable {name!r} differs from the observed variable of that name.")
    features = build_feature_table(columns, len(states))
    if real_names:
        keys = np.column_stack([state_observations, features.values])
        _, states, state_observations = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        features = features.select_rows(states)
    return Observations(features, state_observations, numbers[states])


def build_feature_table(columns: Mapping[str, Column], row_count: int) -> FeatureTable:
    """Return the table of `columns`, sorted by name, so that reordering a file renames no observation."""
    features = tuple(Feature(name, columns[name].kind) for name in sorted(columns))
    values = np.empty((row_count, len(features)), order="F")
    for index, feature in enumerate(features):
        values[:, index] = columns[feature.name].values
    return FeatureTable(features, values)


def get_columns(table: FeatureTable, names: Collection[str]) -> dict[str, Column]:
    return {
        feature.name: Column(feature.kind, table.get_column(feature.name))
        for feature in table.features
        if feature.name in names
    }


def format_row_names(table: FeatureTable) -> list[str]:
    """Return `format_record` of each row. It formats each distinct value of a feature only once."""
    assignments = []
    for feature, column in zip(table.features, table.values.T, strict=True):
        codes, inverse = np.unique(column, return_inverse=True)
        texts = [format_record({feature.name: decode_value(feature, code)}) for code in codes.tolist()]
        assignments.append(np.array(texts, object)[inverse].tolist())
    if not assignments:
        return [format_record({})] * len(table)
    return list(map(",".join, zip(*assignments, strict=True)))


def list_former_names(
    source: PrismSource, features: FeatureTable, constant_names: Collection[str], storm_numbers: IntArray
) -> list[tuple[str, str]]:
    """Return (the name that version 0.2 stored, the current name) for each row of `features`.

    Those names are Storm 2.0's valuations, or Storm's observation numbers if any valuations are equal.

    Args:
        constant_names: The variables that Storm converts to constants, and so omits.
        storm_numbers: Storm's number for each observation.
    """
    columns = get_columns(features, features.feature_index.keys() - constant_names)
    if not source.is_partially_observable:
        columns["_OutOfBoundsBit"] = Column(FeatureKind.BOOLEAN, np.zeros(len(features)))
    elif source.observables:
        first_values = np.trunc(features.get_column(source.observables[0]))
        for name, column in get_columns(features, source.observables).items():
            is_boolean = column.kind == FeatureKind.BOOLEAN
            columns[name] = (
                Column(FeatureKind.BOOLEAN, (first_values != 0).astype(float))
                if is_boolean
                else Column(FeatureKind.INTEGER, first_values)
            )
    names = format_row_names(build_feature_table(columns, len(features))) if columns else [""] * len(features)
    if len(set(names)) < len(np.unique(storm_numbers)):
        names = list(map(str, storm_numbers.tolist()))
    return list(zip(names, format_row_names(features), strict=True))


def _evaluate_observable(program: Any, valuations: Any, name: str, is_fractional: bool) -> Column:
    """Evaluate the `observable` definition `name` on each of the state `valuations`."""
    expression = get_observable_expression(program, name)
    manager = program.expression_manager
    parser = stormpy.developer.storage.ExpressionParser(manager)
    parser.set_identifier_mapping({"value": expression})

    def evaluate(text: str) -> FloatArray:
        """Evaluate a boolean or integer function of `value`."""
        part = parser.parse_from_string(text)
        declare = (
            manager.declare_boolean_variable if part.has_boolean_type() else manager.declare_integer_variable
        )
        variable = declare(f"clew_value_{len(manager.get_variables())}")
        transformer = stormpy.developer.storage.ValuationTransformer(valuations)
        transformer.add_expression(variable, part)
        values = _read_column(transformer.build(extend=False), variable).values
        if values.min() == np.iinfo(np.int64).min:  # The result of converting ∞ or NaN.
            raise InputError(f"The observable {name!r} is infinite or undefined in some state.")
        return values

    if expression.has_boolean_type():
        return Column(FeatureKind.BOOLEAN, evaluate("value"))
    if not (is_fractional or expression.has_rational_type()):
        return Column(FeatureKind.INTEGER, evaluate("value"))
    # Storm's exact arithmetic lacks `log`, and kills the process on division by zero. Its floating-point
    # arithmetic returns only integers, so the whole part and the scaled fraction are evaluated separately.
    magnitude = "max(value, -value)"
    whole = evaluate(f"floor({magnitude})")
    fraction = evaluate(f"floor(({magnitude} - floor({magnitude})) * {_FRACTION_SCALE})") / _FRACTION_SCALE
    return Column(FeatureKind.REAL, np.where(evaluate("value < 0"), -1, 1) * (whole + fraction))


def _read_column(valuations: Any, variable: Any) -> Column:
    if variable.has_boolean_type():
        values = np.zeros(valuations.get_number_of_entities())
        values[list(valuations.get_boolean_values(variable))] = 1  # A bit vector yields its set indexes.
        return Column(FeatureKind.BOOLEAN, values)
    return Column(FeatureKind.INTEGER, np.array(valuations.get_int64_values(variable), float))
