"""Write the Markov chain that a controller induces in a world as DRN, so that Storm can verify its value."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from clew.core.controller import Controller
from clew.core.rule_table import NO_RULE
from clew.core.spaces import Ending
from clew.envs.labeling import Labeling, build_default_labeling
from clew.envs.world import Task, World
from clew.io.drn.chain_labels import assign_identifiers, find_undecided_labels, format_chain_property

# The values of `_ChainState.state_action` for a chain state that takes no action.
_ABSORBING: Final = -1  # The episode has ended, or the controller has no rule.
_ROOT: Final = -2  # Its only transition samples the initial distribution.
_NO_RULE_LABEL: Final = "no_rule"


class _ChainState(NamedTuple):
    labels: tuple[str, ...]  # As the chain names them.
    state_action: int = _ABSORBING  # The model's row for the current state and the action chosen in it.
    next_node: int = 0  # The controller node that reads the next observation.


def format_induced_chain(controller: Controller, world: World) -> str:
    """Return the DTMC of `controller` in the last task of `world`.

    The chain has the world's labels and rewards, but no step limit and no discount.
    """
    task = world.tasks[-1]
    state_names = world.file_tables.state_names if world.file_tables else ()
    labeling = task.labeling or build_default_labeling(task.problem, state_names)
    comment = f"// Warning: {' '.join(controller.warning.split())}\n" if controller.warning else ""
    return comment + _ChainWriter(controller, task, labeling).format_chain()


def _list_labels(labeling: Labeling) -> list[str]:
    """Return the labels to export: all but state numbers and `init`, unless the property has those."""
    atoms = labeling.specification.list_atoms() if labeling.specification else []
    used_names = {atom.strip('"') for atom in atoms}
    defines_labels = labeling.endings is None
    return [
        name
        for name in (*labeling.endings_by_label, *labeling.states_by_label)
        if name in used_names or not (name == "init" if defines_labels else name.isdigit())
    ]


class _ChainWriter:
    """Enumerates the reachable chain states breadth first, and formats each."""

    def __init__(self, controller: Controller, task: Task, labeling: Labeling) -> None:
        self._model = task.model
        self._actions, self._next_nodes = controller.to_table(task.model.spaces)
        self._labeling = labeling
        self._identifiers = assign_identifiers(_list_labels(labeling), reserved=("init", _NO_RULE_LABEL))
        self._labels_by_state: dict[int, list[str]] = defaultdict(list)
        self._labels_by_ending: dict[int, list[str]] = defaultdict(list)
        endings_by_label = labeling.endings_by_label
        for name, identifier in self._identifiers.items():
            for state in labeling.states_by_label.get(name, ()):
                self._labels_by_state[state].append(identifier)
            for ending in endings_by_label.get(name, ()):
                self._labels_by_ending[ending].append(identifier)
        # Storm can select an unnamed reward model only if there is no other.
        is_unnamed = list(labeling.rewards) == [""]
        self._reward_identifiers = {"": ""} if is_unnamed else assign_identifiers(labeling.rewards)
        self._mean_rewards = {
            self._reward_identifiers[name]: task.model.outcomes._replace(reward=compute()).mean_rewards()
            for name, compute in labeling.rewards.items()
        }

    def format_chain(self) -> str:
        initial = self._compute_initial_distribution()
        needs_root = len(initial) > 1
        root_labels = self._choose_root_labels(initial) if needs_root else ()
        first_state = _ChainState(root_labels or (), _ROOT) if needs_root else next(iter(initial))
        queue = [first_state]
        state_indexes = {first_state: 0}
        blocks = []
        for index, state in enumerate(queue):
            successors = initial if state.state_action == _ROOT else self._compute_successors(state)
            for successor in successors:
                if successor not in state_indexes:
                    state_indexes[successor] = len(queue)
                    queue.append(successor)
            row = {state_indexes[successor]: probability for successor, probability in successors.items()}
            blocks.append(self._format_state(index, state, row))
        # Storm knows only the labels that some state has, so add an unreachable state that has them all.
        last_index = len(blocks)
        all_labels = (*self._identifiers.values(), _NO_RULE_LABEL)
        blocks.append(self._format_state(last_index, _ChainState(all_labels), {last_index: 1.0}))
        comments = self._format_comments(needs_root, skips_root=root_labels is None)
        return comments + self._format_header(len(blocks)) + "".join(blocks)

    def _get_labels(self, model_state: int, ending: int) -> tuple[str, ...]:
        return (*self._labels_by_ending[ending], *self._labels_by_state.get(model_state, ()))

    def _compute_initial_distribution(self) -> dict[_ChainState, float]:
        distribution: dict[_ChainState, float] = defaultdict(float)
        for probability, state, observation in zip(*self._model.initial, strict=True):
            labels = self._get_labels(int(state), Ending.CONTINUES)
            distribution[self._apply_rule(labels, state, observation, node=0)] += float(probability)
        return distribution

    def _choose_root_labels(self, starts: Iterable[_ChainState]) -> tuple[str, ...] | None:
        """Return the labels that all `starts` have, adjusted so that the root does not decide the property.

        Return None if no labels leave it undecided.
        """
        common = set.intersection(*(set(start.labels) for start in starts))
        names: set[str] | None = {name for name, label in self._identifiers.items() if label in common}
        if self._labeling.specification:
            names = find_undecided_labels(self._labeling.specification, names or ())
        if names is None:
            return None
        return tuple(label for name, label in self._identifiers.items() if name in names)

    def _compute_successors(self, state: _ChainState) -> dict[_ChainState, float]:
        if state.state_action == _ABSORBING:
            return {state: 1.0}
        outcomes = self._model.outcomes
        endings = outcomes.ending if self._labeling.endings is None else self._labeling.endings
        successors: dict[_ChainState, float] = defaultdict(float)
        for outcome in range(*outcomes.indptr[state.state_action : state.state_action + 2]):
            next_state = outcomes.next_state.item(outcome)
            labels = self._get_labels(next_state, endings.item(outcome))
            if outcomes.ending[outcome] == Ending.CONTINUES:
                successor = self._apply_rule(
                    labels,
                    next_state,
                    outcomes.observation.item(outcome),
                    state.next_node,
                )
            else:
                successor = _ChainState(labels)
            successors[successor] += outcomes.probability.item(outcome)
        return successors

    def _apply_rule(
        self, labels: tuple[str, ...], model_state: int, observation: int, node: int
    ) -> _ChainState:
        """Return the chain state that results when `node` reads `observation` in `model_state`."""
        action = self._actions.item(node, observation)
        if action == NO_RULE:
            return _ChainState((*labels, _NO_RULE_LABEL))
        state_action = int(model_state) * self._model.actions + action
        return _ChainState(labels, state_action, self._next_nodes.item(node, observation))

    def _format_comments(self, has_root: bool, skips_root: bool) -> str:
        lines = ["The chain of a controller in its world."]
        if has_root:
            lines.append("Its first step only draws the start.")
        for kind, identifiers in (("label", self._identifiers), ("reward", self._reward_identifiers)):
            lines += [
                f'The {kind} "{identifier}" stands for: {name or "(unnamed)"}'
                for name, identifier in identifiers.items()
                if name != identifier
            ]
        if specification := self._labeling.specification:
            reward = self._labeling.get_reward_name(specification.reward) if specification.has_rewards else ""
            text = format_chain_property(
                specification, self._identifiers, self._reward_identifiers.get(reward, ""), skips_root
            )
            lines.append(f"Property: {text}")
        return "".join(f"// {line}\n" for line in lines)

    def _format_header(self, state_count: int) -> str:
        return (
            "@type: DTMC\n"
            "@parameters\n\n"
            f"@reward_models\n{' '.join(self._mean_rewards)}\n"
            f"@nr_states\n{state_count}\n"
            f"@nr_choices\n{state_count}\n"
            "@model\n"
        )

    def _format_state(self, index: int, state: _ChainState, row: Mapping[int, float]) -> str:
        """Format the chain state with this `index`. `row` maps each successor's index to its probability."""
        fields = [f"state {index}"]
        if self._mean_rewards:
            takes_action = state.state_action not in (_ABSORBING, _ROOT)
            rewards = [
                table.item(state.state_action) if takes_action else 0 for table in self._mean_rewards.values()
            ]
            fields.append(f"[{', '.join(map(repr, rewards))}]")
        if index == 0:
            fields.append("init")
        fields.extend(state.labels)
        transitions = "".join(
            f"\t\t{successor} : {probability!r}\n"
            for successor, probability in sorted(row.items())
            if probability
        )
        return f"{' '.join(fields)}\n\taction 0\n{transitions}"
