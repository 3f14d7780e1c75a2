"""Read a PRISM model, by having Storm build it and export it as DRN."""

import logging
import tempfile
from array import array
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final

import numpy as np
lazy import stormpy

from clew.core.features import FeatureKind, format_record
from clew.envs.options import WorldOptions
from clew.envs.property_syntax import Property
from clew.envs.world import World
from clew.errors import InputError, format_list, make_unknown_name_error
from clew.files import read_text
from clew.io.drn.parser import DrnModel, parse_drn
from clew.io.drn.reader import ProgramDetails, PropertySelection, build_drn_world, select_property
from clew.io.prism_features import (
    Observations,
    evaluate_observables,
    evaluate_variables,
    format_observable_declarations,
    format_probe_labels,
    format_row_names,
    get_observable_expression,
    list_former_names,
    list_variables,
)
from clew.io.prism_source import (
    OBSERVABLE_PREFIX,
    UNNAMED_REWARD_PREFIX,
    PrismSource,
    list_definitions,
    parse_prism_source,
    validate_constructs,
)

logger = logging.getLogger(__name__)

_OUT_OF_BOUNDS_LABEL: Final = "out_of_bounds"  # Storm's label for a variable that has left its range.
_EXPRESSION_PREFIX: Final = "clew_expression_"
_EXPORT_PRECISION: Final = 17  # The number of significant digits that preserves a double.


def read_prism(path: Path, options: WorldOptions) -> World:
    """Read the PRISM file at `path` as a world, with the property and the constants in `options`."""
    options.validate_applicable("property const risk rules rules_seconds", "a PRISM model")
    text = read_text(path)
    source = parse_prism_source(text, path)
    selection = select_property(path, options.property)
    if find_spec("stormpy") is None:
        raise InputError(
            f"{path}: reading PRISM needs Storm. Run `pip install 'stormpy>=2'`, or pass the file that "
            f"`storm --prism {path.name} --buildfull --buildchoicelab --exportbuild model.drn` writes."
        )

    logger.info("Building %s with Storm", path)
    with _open_storm(source, path) as storm:
        probed_program = storm.parse_program(format_probe_labels(source), simplify=False)
        declarations = format_observable_declarations(source, probed_program)
        expressions = []
        if selection.specification:
            specification = _resolve_references(selection.specification, source, probed_program)
            selection = PropertySelection(specification)
            expressions = [atom for atom in specification.list_atoms() if not atom.startswith('"')]
            declarations += "".join(f"{text};\n" for text in specification.select_constants([*options.const]))
        # Only Storm can evaluate the property's expressions over variables, so each becomes a label.
        for index, expression in enumerate(expressions):
            declarations += f'label "{_EXPRESSION_PREFIX}{index}" = {expression};\n'
        program = _define_constants(storm.parse_program(declarations), options.const)
        model = _build_model(program)
        if model.labeling.contains_label(_OUT_OF_BOUNDS_LABEL):
            raise InputError(f"{path}: an update takes a variable out of its range.")
        variables = evaluate_variables(program, model, list_variables(probed_program))
        if source.is_partially_observable:
            observations = evaluate_observables(source, program, model, variables)
        else:
            observations = Observations(variables, np.arange(model.nr_states), np.arange(model.nr_states))
        drn = storm.export_model(model)

    def compute_choice_origins(choices: Sequence[int]) -> list[Hashable]:
        """Build the model again with its choice origins, which are slow to record and rarely needed."""
        with _open_storm(source, path) as storm:
            program = _define_constants(storm.parse_program(declarations), options.const)
            origins = _build_model(program, has_origins=True).choice_origins.as_prism_choice_origins()
            return [frozenset(origins.get_command_set(choice)) for choice in choices]

    _complete_export(drn, model.labeling.get_labels(), expressions, source, observations)
    constant_names = set(filter(program.has_constant, variables.feature_index))
    details = ProgramDetails(
        observation_names=format_row_names(observations.features),
        features=observations.features,
        format_state=lambda state: f"({format_record(variables.get_record(state))})",
        compute_choice_origins=compute_choice_origins,
        list_former_names=partial(
            list_former_names,
            source,
            observations.features,
            constant_names,
            observations.storm_numbers,
        ),
    )
    world = build_drn_world(path, drn, options, selection, details)
    definitions = list_definitions(text, partial(_format_constant, program.substitute_constants()))
    return replace(world, state_variables=variables, definitions=definitions)


def _format_constant(program: Any, name: str) -> str:
    """Return the value of the constant `name`. The constants of `program` must have been substituted."""
    definition = program.get_constant(name).definition
    if definition.has_boolean_type():
        return str(definition.evaluate_as_bool()).lower()
    return f"{definition.evaluate_as_double():.15g}"


class _Storm:
    """Passes a PRISM source to Storm, and a model back, through the files in a temporary `directory`."""

    def __init__(self, source: PrismSource, path: Path, directory: Path) -> None:
        self._source = source
        self._path = path
        self._drn_path = directory / "model.drn"
        self.program_path = directory / "model.prism"

    def parse_program(self, suffix: str, simplify: bool = True) -> Any:
        """Parse the source, followed by the declarations in `suffix`."""
        self.program_path.write_text(self._source.text + suffix, "utf-8")
        return stormpy.parse_prism_program(self.program_path, prism_compatibility=True, simplify=simplify)

    def export_model(self, model: Any) -> DrnModel:
        export_options = stormpy.io.DirectEncodingExporterOptions()
        export_options.output_precision = _EXPORT_PRECISION
        stormpy.io.export_to_drn(model, str(self._drn_path), options=export_options)
        return parse_drn(read_text(self._drn_path), str(self._path))


@contextmanager
def _open_storm(source: PrismSource, path: Path) -> Iterator[_Storm]:
    """Silence Storm's log, which would be mixed into clew's results, and raise its errors as InputError."""
    log_level = stormpy.developer.get_log_level()
    with tempfile.TemporaryDirectory() as directory:
        storm = _Storm(source, path, Path(directory))
        stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
        try:
            yield storm
        except (RuntimeError, stormpy.exceptions.StormError) as error:
            validate_constructs(source, path)
            cause = " ".join(str(error).replace(str(storm.program_path), str(path)).split())
            cause = cause.replace(OBSERVABLE_PREFIX, "")
            raise InputError(f"{path}: Storm cannot build it: {cause[:600]}") from error
        finally:
            stormpy.developer.set_log_level(log_level)


def _build_model(program: Any, has_origins: bool = False) -> Any:
    builder_options = stormpy.BuilderOptions(build_full=True)
    builder_options.set_build_choice_origins(has_origins)
    builder_options.set_add_out_of_bounds_state()  # Otherwise a variable would silently wrap around.
    return stormpy.build_model(program, options=builder_options)


def _define_constants(program: Any, constants: Mapping[str, Any]) -> Any:
    """Substitute `constants`, which must be exactly the constants that `program` leaves undefined."""
    undefined_names = [constant.name for constant in program.get_undefined_constants()]
    for name in constants.keys() - undefined_names:
        if program.has_constant(name):
            raise InputError(f"--const {name}: the model gives it a value. Remove that, to set it here.")
        raise make_unknown_name_error("constant", name, undefined_names)
    if missing_names := [name for name in undefined_names if name not in constants]:
        raise InputError(
            f"The model leaves {format_list(missing_names)} undefined. Pass --const {missing_names[0]}=VALUE."
        )
    definitions = ",".join(f"{name}={str(value).lower()}" for name, value in constants.items())
    return stormpy.instantiate_constants(program, definitions)[0]


def _resolve_references(specification: Property, source: PrismSource, probed_program: Any) -> Property:
    """Replace a reward structure's number by its name, and each quoted numeric observable by its formula."""
    reward = specification.reward
    if isinstance(reward, int) and 1 <= reward <= len(source.reward_names):
        reward = source.reward_names[reward - 1]
    formulas = [specification.safe_formula, specification.goal_formula]
    for name in source.observables:
        is_label = probed_program.has_label(name)
        if not (is_label or get_observable_expression(probed_program, name).has_boolean_type()):
            formulas = [formula.replace(f'"{name}"', OBSERVABLE_PREFIX + name) for formula in formulas]
    return specification._replace(reward=reward, safe_formula=formulas[0], goal_formula=formulas[1])


def _complete_export(
    drn: DrnModel,
    labels: Collection[str],
    expressions: Sequence[str],
    source: PrismSource,
    observations: Observations,
) -> None:
    """Give `drn` the model's `observations`, and the names that the user has for its labels and rewards."""
    drn.state_observations = array("q", observations.state_observations.tolist())
    drn.reward_names = [name.removeprefix(UNNAMED_REWARD_PREFIX) for name in drn.reward_names]
    for label in sorted(labels):  # DRN omits the labels that no state has.
        drn.states_by_label.setdefault(label, [])
    for index, expression in enumerate(expressions):
        drn.states_by_label[expression] = drn.states_by_label.pop(f"{_EXPRESSION_PREFIX}{index}")
    for name in source.observables:
        del drn.states_by_label[OBSERVABLE_PREFIX + name]
    # As in PRISM, a boolean observable is a label too.
    for feature in observations.features.features:
        if feature.kind == FeatureKind.BOOLEAN and feature.name in source.observables:
            state_values = observations.features.get_column(feature.name)[observations.state_observations]
            drn.states_by_label.setdefault(feature.name, np.flatnonzero(state_values).tolist())
