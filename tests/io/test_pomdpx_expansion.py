"""Compare the POMDPX reader with a naive expansion of random documents, one table cell at a time."""

import itertools
import math
import random
from pathlib import Path
from typing import NamedTuple

import pytest

from clew.core.features import parse_record
from clew.envs.options import WorldOptions
from clew.io.pomdpx.reader import read_pomdpx


class Table(NamedTuple):
    variable: str
    parents: list
    entries: list  # (instance tokens, a list of numbers or a keyword)
    is_reward: bool

    @property
    def axes(self):
        return self.parents if self.is_reward else [*self.parents, self.variable]


class RandomDocument:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.domains = {}
        self.declarations = []
        self.states = [f"x{index}" for index in range(rng.randint(1, 3))]
        self.observed = [name for name in self.states if rng.random() < 0.4]
        self.actions = [f"u{index}" for index in range(rng.randint(1, 2))]
        self.sensors = [f"y{index}" for index in range(rng.randint(0, 2))]
        self.previous = [f"{name}_0" for name in self.states]
        self.current = [f"{name}_1" for name in self.states]
        for name in self.states:
            flag = str(name in self.observed).lower()
            attributes = f'vnamePrev="{name}_0" vnameCurr="{name}_1" fullyObs="{flag}"'
            self.declare_variable("StateVar", attributes, "s", [f"{name}_0", f"{name}_1"])
        for name in self.actions:
            self.declare_variable("ActionVar", f'vname="{name}"', "a", [name])
        for name in self.sensors:
            self.declare_variable("ObsVar", f'vname="{name}"', "o", [name])
        reward_names = [f"r{index}" for index in range(rng.randint(1, 3))]
        self.declarations += [f'<RewardVar vname="{name}"/>' for name in reward_names]
        self.sections = {
            "InitialStateBelief": self.generate_network(self.previous, []),
            "StateTransitionFunction": self.generate_network(self.current, self.actions + self.previous),
            "ObsFunction": self.generate_network(self.sensors, self.actions + self.current),
            "RewardFunction": [self.generate_reward_table(name) for name in reward_names],
        }

    def declare_variable(self, tag, attributes, prefix, names):
        size = self.rng.choice([1, 2, 2, 3, 3])
        if self.rng.random() < 0.5:
            values = [f"{prefix}{index}" for index in range(size)]
            body = f"<NumValues>{size}</NumValues>"
        else:
            values = self.rng.sample(["low", "mid", "high"], size)
            body = f"<ValueEnum>{' '.join(values)}</ValueEnum>"
        self.domains |= dict.fromkeys(names, values)
        self.declarations.append(f"<{tag} {attributes}>{body}</{tag}>")

    def sample_parents(self, candidates):
        return self.rng.sample(candidates, self.rng.randint(0, min(3, len(candidates))))

    def sample_instance(self, parents):
        tokens = [self.rng.choice(["*", "-", self.rng.choice(self.domains[name])]) for name in parents]
        sizes = [len(self.domains[name]) for name, token in zip(parents, tokens, strict=True) if token == "-"]
        return tokens, sizes

    def sample_rows(self, row_count, size):
        rows = [[self.rng.choice([0, self.rng.random()]) for _ in range(size)] for _ in range(row_count)]
        for row in rows:
            row[self.rng.randrange(size)] += 0.1
        return [[weight / sum(row) for weight in row] for row in rows]

    def generate_network(self, variables, inputs):
        order = self.rng.sample(variables, len(variables))
        tables = []
        for index, variable in enumerate(order):
            parents = self.sample_parents(inputs + order[:index])
            entries = self.generate_entries(variable, *self.cover_rows(parents))
            for _ in range(self.rng.randint(0, 3)):
                entries += self.generate_entries(variable, *self.sample_instance(parents))
            tables.append(Table(variable, parents, entries, is_reward=False))
        return self.rng.sample(tables, len(tables))

    def cover_rows(self, parents):
        tokens = [self.rng.choice("*-") for _ in parents]
        pairs = zip(parents, tokens, strict=True)
        return tokens, [len(self.domains[name]) for name, token in pairs if token == "-"]

    def generate_entries(self, variable, tokens, sizes):
        """Return entries that together assign a distribution to each row that matches `tokens`."""
        values = self.domains[variable]
        rows = self.sample_rows(math.prod(sizes), len(values))
        columns = [([*tokens, value], [row[index] for row in rows]) for index, value in enumerate(values)]
        uniform = [([*tokens, "-"], "uniform")]
        choices = [
            uniform,
            [([*tokens, "*"], [1 / len(values)] * len(rows))],
            [([*tokens, "-"], [probability for row in rows for probability in row])],
            self.rng.sample(columns, len(columns)),
            [([*tokens, "*"], [0] * len(rows)), ([*tokens, self.rng.choice(values)], [1] * len(rows))],
        ]
        if len(values) > 1:  # Override two cells of each row, and keep any other.
            moved = [
                ([*tokens, values[0]], [0] * len(rows)),
                ([*tokens, values[1]], [2 / len(values)] * len(rows)),
            ]
            choices.append(uniform + moved)
        if sizes == [len(values)]:
            choices += [[([*tokens, "-"], "identity")]] * 3
        return self.rng.choice(choices)

    def generate_reward_table(self, name):
        parents = self.sample_parents(list(self.domains))
        instances = [self.sample_instance(parents) for _ in range(self.rng.randint(0, 4))]
        entries = [
            (tokens, [self.rng.randint(-5, 5) for _ in range(math.prod(sizes))])
            for tokens, sizes in instances
        ]
        return Table(name, parents, entries, is_reward=True)

    def format_xml(self):
        sections = "".join(
            f"<{tag}>{''.join(map(format_table, tables))}</{tag}>" for tag, tables in self.sections.items()
        )
        variables = "".join(self.declarations)
        return f"<pomdpx><Discount>0.9</Discount><Variable>{variables}</Variable>{sections}</pomdpx>"

    def look_up_cell(self, table, assignment):
        for tokens, numbers in reversed(table.entries):
            pairs = list(zip(table.axes, tokens, strict=True))
            if any(token not in ("*", "-", assignment[name]) for name, token in pairs):
                continue
            listed = [name for name, token in pairs if token == "-"]
            if numbers == "uniform":
                return 1 / len(self.domains[table.variable])
            if numbers == "identity":
                return float(len({self.domains[name].index(assignment[name]) for name in listed}) == 1)
            return numbers[self.list_assignments(listed).index({name: assignment[name] for name in listed})]
        return 0

    def list_assignments(self, names):
        combinations = itertools.product(*(self.domains[name] for name in names))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def list_outcomes(self, sections, given):
        """Return each possible extension of `given` by the variables of `sections`, with its probability."""
        tables = [table for section in sections for table in self.sections[section]]
        assignments = [given | item for item in self.list_assignments([table.variable for table in tables])]
        pairs = [
            (item, math.prod(self.look_up_cell(table, item) for table in tables)) for item in assignments
        ]
        return [(assignment, probability) for assignment, probability in pairs if probability]

    def make_key(self, assignment, suffix):
        """Return the (state, observation) of `assignment`, with the values that features should have."""
        state = {name: to_feature_value(assignment[name + suffix]) for name in self.states}
        readings = {name: to_feature_value(assignment[name]) for name in self.sensors if name in assignment}
        observation = {name: state[name] for name in self.observed} | readings
        return frozenset(state.items()), frozenset(observation.items())

    def expand_model(self):
        """Return the initial probabilities, and the probabilities and rewards of the reachable outcomes."""
        starts = self.list_outcomes(["InitialStateBelief"], {})
        initial = {self.make_key(assignment, "_0"): probability for assignment, probability in starts}
        states = [assignment for assignment, _ in starts]
        probabilities = {}
        rewards = {}
        for state in states:  # The list grows during the loop.
            for action in self.list_assignments(self.actions):
                outcomes = self.list_outcomes(["StateTransitionFunction", "ObsFunction"], state | action)
                for outcome, probability in outcomes:
                    key = (self.make_key(state, "_0")[0], *action.values(), *self.make_key(outcome, "_1"))
                    probabilities[key] = probability
                    rewards[key] = sum(
                        self.look_up_cell(table, outcome) for table in self.sections["RewardFunction"]
                    )
                    next_state = {f"{name}_0": outcome[f"{name}_1"] for name in self.states}
                    if next_state not in states:
                        states.append(next_state)
        return initial, probabilities, rewards


def to_feature_value(token):
    return int(token[1:]) if token[1:].isdigit() else token


def format_table(table):
    tag, numbers_tag = ("Func", "ValueTable") if table.is_reward else ("CondProb", "ProbTable")
    entries = "".join(
        f"<Entry><Instance>{' '.join(tokens)}</Instance><{numbers_tag}>"
        f"{numbers if isinstance(numbers, str) else ' '.join(map(str, numbers))}</{numbers_tag}></Entry>"
        for tokens, numbers in table.entries
    )
    return (
        f"<{tag}><Var>{table.variable}</Var><Parent>{' '.join(table.parents) or 'null'}</Parent>"
        f'<Parameter type="TBL">{entries}</Parameter></{tag}>'
    )


@pytest.mark.parametrize("seed", range(100))
def test_model_equals_naive_expansion(seed):
    document = RandomDocument(seed)
    path = Path("model.pomdpx")
    path.write_text(document.format_xml())
    world = read_pomdpx(path, WorldOptions())
    model = world.tasks[0].model
    states = [frozenset(world.state_variables.get_record(state).items()) for state in range(model.states)]
    observations = [frozenset(parse_record(name).items()) for name in world.spaces.observations]
    actions = [parse_record(name).values() if "=" in name else [name] for name in world.spaces.actions]
    outcomes = model.outcomes
    keys = [
        (
            states[row // model.actions],
            *actions[row % model.actions],
            states[state],
            observations[observation],
        )
        for row, state, observation in zip(
            outcomes.get_row_indexes(), outcomes.next_state, outcomes.observation, strict=True
        )
    ]
    initial = {
        (states[state], observations[observation]): probability
        for probability, state, observation in zip(*model.initial, strict=True)
    }

    expected_initial, expected_probabilities, expected_rewards = document.expand_model()
    assert len(set(observations)) == len(observations)
    assert len(keys) == len(expected_probabilities)
    assert initial == pytest.approx(expected_initial)
    assert dict(zip(keys, outcomes.probability, strict=True)) == pytest.approx(expected_probabilities)
    assert dict(zip(keys, outcomes.reward, strict=True)) == expected_rewards
