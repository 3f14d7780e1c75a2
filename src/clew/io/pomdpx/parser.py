"""Parse a POMDPX document into a `FactoredPomdp`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Final
from xml.etree import ElementTree as ET

from clew.errors import InputError, format_list, make_unknown_name_error
from clew.io.pomdpx.elements import get_attribute, get_child, get_tokens, parse_xml, validate_children
from clew.io.pomdpx.entries import WILDCARDS, parse_entries
from clew.io.pomdpx.model import Factor, FactoredPomdp, StateVariable, Variable

MAX_VALUE_COUNT: Final = 5_000_000  # Of one variable.
_SECTION_TAGS: Final = ("InitialStateBelief", "StateTransitionFunction", "ObsFunction", "RewardFunction")
_BOOLEANS: Final = {"true": True, "1": True, "false": False, "0": False}


def parse_pomdpx(content: bytes) -> FactoredPomdp:
    """Parse and validate a document. The sums of probabilities are validated when a table is expanded."""
    root = parse_xml(content)
    if root.tag != "pomdpx":
        raise InputError(f"the root element must be <pomdpx>; got <{root.tag}>.")
    validate_children(root, ("Description", "Discount", "Variable", *_SECTION_TAGS))
    discount = _parse_discount(root)
    declarations = get_child(root, "Variable")
    validate_children(declarations, ("StateVar", "ObsVar", "ActionVar", "RewardVar"))
    states = tuple(map(_parse_state_variable, declarations.findall("StateVar")))
    actions = tuple(_parse_variable(element, "vname", "a") for element in declarations.findall("ActionVar"))
    observations = tuple(_parse_variable(element, "vname", "o") for element in declarations.findall("ObsVar"))
    reward_names = [get_attribute(element, "vname") for element in declarations.findall("RewardVar")]
    if not (states and actions and reward_names):
        raise InputError("<Variable> must have at least one <StateVar>, one <ActionVar> and one <RewardVar>.")

    previous = [state.previous for state in states]
    current = [state.current for state in states]
    variables = [*actions, *previous, *current, *observations]
    _validate_distinct("<Variable>", [*(variable.name for variable in variables), *reward_names])
    # The initial belief has one time slice, so either name of a state variable refers to it.
    initial_scope = _index_by_name(previous) | {state.current.name: state.previous for state in states}
    transition_scope = _index_by_name([*actions, *previous, *current])
    step_scope = _index_by_name(variables)
    return FactoredPomdp(
        description=" ".join(" ".join(item.text or "" for item in root.findall("Description")).split()),
        discount=discount,
        states=states,
        actions=actions,
        observations=observations,
        initial_factors=_parse_distributions(root, "InitialStateBelief", initial_scope, initial_scope),
        step_factors=(
            *_parse_distributions(root, "StateTransitionFunction", _index_by_name(current), transition_scope),
            *_parse_distributions(root, "ObsFunction", _index_by_name(observations), step_scope),
        ),
        reward_factors=_parse_reward_functions(root, reward_names, step_scope),
    )


def _index_by_name(variables: Iterable[Variable]) -> dict[str, Variable]:
    return {variable.name: variable for variable in variables}


def _validate_distinct(location: str, names: Iterable[str]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{location} has duplicate names: {format_list(duplicates)}.")


def _parse_discount(root: ET.Element) -> float:
    text = " ".join(get_tokens(root, "Discount"))
    message = f"<Discount> must be a number above 0 and at most 1; got {text!r:.60}."
    try:
        discount = float(text)
    except ValueError:
        raise InputError(message) from None
    if not 0 < discount <= 1:
        raise InputError(message)
    return discount


def _parse_state_variable(element: ET.Element) -> StateVariable:
    previous = _parse_variable(element, "vnamePrev", "s")
    flag = element.get("fullyObs", "false").strip()
    if flag not in _BOOLEANS:
        raise InputError(f"<StateVar> {previous.name}: fullyObs must be true or false; got {flag!r:.60}.")
    current = replace(previous, name=get_attribute(element, "vnameCurr"))
    return StateVariable(previous, current, _BOOLEANS[flag])


def _parse_variable(element: ET.Element, name_attribute: str, prefix: str) -> Variable:
    name = get_attribute(element, name_attribute)
    location = f"<{element.tag}> {name}"
    tags = [child.tag for child in element]
    if tags == ["NumValues"]:
        text = " ".join(get_tokens(element, "NumValues"))
        if not (text.isdecimal() and 1 <= float(text) <= MAX_VALUE_COUNT):
            raise InputError(
                f"{location}: <NumValues> must be an integer from 1 to {MAX_VALUE_COUNT:,}; got {text!r:.60}."
            )
        return Variable(name, int(float(text)), (), prefix)
    if tags != ["ValueEnum"]:
        raise InputError(f"{location} must have one <ValueEnum> or one <NumValues>.")
    value_names = tuple(get_tokens(element, "ValueEnum"))
    if not value_names or WILDCARDS.keys() & value_names:
        raise InputError(f"{location}: <ValueEnum> must have at least one name, and neither `*` nor `-`.")
    _validate_distinct(f"{location}: <ValueEnum>", value_names)
    return Variable(name, len(value_names), value_names, prefix)


def _parse_distributions(
    root: ET.Element, section: str, targets: Mapping[str, Variable], scope: Mapping[str, Variable]
) -> tuple[Factor, ...]:
    """Return one factor for each variable in `targets`, in topological order."""
    factors = _parse_section(root, section, "CondProb", targets, scope)
    counts = Counter(factor.variable for factor in factors)
    for variable in targets.values():
        if counts[variable] != 1:
            raise InputError(
                f"<{section}> must have one <CondProb> for {variable.name}; got {counts[variable]}."
            )
    factor_by_name = {factor.variable.name: factor for factor in factors if factor.variable}
    graph = {name: [parent.name for parent in factor.parents] for name, factor in factor_by_name.items()}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        raise InputError(f"<{section}>: the parents form a cycle: {' → '.join(error.args[1])}.") from None
    return tuple(factor_by_name[name] for name in order if name in factor_by_name)


def _parse_reward_functions(
    root: ET.Element, reward_names: Sequence[str], scope: Mapping[str, Variable]
) -> tuple[Factor, ...]:
    factors = _parse_section(root, "RewardFunction", "Func", dict.fromkeys(reward_names), scope)
    if not factors:
        raise InputError("<RewardFunction> must have at least one <Func>.")
    return tuple(factors)


def _parse_section(
    root: ET.Element,
    section: str,
    tag: str,
    targets: Mapping[str, Variable | None],
    scope: Mapping[str, Variable],
) -> list[Factor]:
    """Parse the `tag` elements in `section`. `<Var>` must be in `targets`, and each parent in `scope`."""
    factors = []
    for section_element in root.findall(section):
        validate_children(section_element, [tag])
        for element in section_element:
            location = f"<{section}>, <{tag}> for {element.findtext('Var', '').strip() or '?':.100}"
            try:
                factors.append(_parse_factor(element, location, targets, scope))
            except InputError as error:
                raise InputError(f"{location}: {error}") from None
    return factors


def _parse_factor(
    element: ET.Element, location: str, targets: Mapping[str, Variable | None], scope: Mapping[str, Variable]
) -> Factor:
    validate_children(element, ("Var", "Parent", "Parameter"))
    names = get_tokens(element, "Var")
    if len(names) != 1:
        raise InputError("<Var> must name one variable. A joint table is not supported; use <Parent>.")
    if names[0] not in targets:
        raise make_unknown_name_error("<Var>", names[0], targets)
    parent_names = get_tokens(element, "Parent")
    if parent_names == ["null"]:
        parent_names = []
    for name in parent_names:
        if name not in scope:
            raise make_unknown_name_error("<Parent>", name, scope)
    variable = targets[names[0]]
    parents = tuple(scope[name] for name in parent_names)
    _validate_distinct("<Parent>", (parent.name for parent in parents))
    axes = (*parents, variable) if variable else parents
    entries = parse_entries(get_child(element, "Parameter"), axes, is_reward=variable is None)
    return Factor(location, variable, parents, entries)
