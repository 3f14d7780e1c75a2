"""Each statement of clingo's language has the meaning that clingo gives it, or is rejected with its line."""

import itertools
import random
from pathlib import Path

import clingo
import numpy as np
import pytest
from support import FAULTS_DIRECTORY, run_cli

import clew
from clew.asp.protocol import SolverRequest
from clew.asp.solver import handle_request
from clew.registry import LEARNERS

ROOM = FAULTS_DIRECTORY / "room.txt"
DETOUR = ["south", "east", "east", "north"]


def load_room(extra_rules):
    """Load the room with its generated rules, preceded by `extra_rules` at line 1."""
    run_cli("inspect", ROOM, "--sensor", "position", "--rules-out", "map.lp", "--force")
    Path("rules.lp").write_bytes(f"{extra_rules}\n{Path('map.lp').read_text()}".encode())
    return clew.load_world(ROOM, sensor="position", rules="rules.lp")


def test_true_external_activates_constraint():
    world = clew.load_world(ROOM, sensor="position", rules=FAULTS_DIRECTORY / "external.lp")
    assert list(clew.plans(world)) == [DETOUR]


@pytest.mark.parametrize(
    "extra_rules",
    [
        "-transition((1,1),north,(3,1)). #show -transition/3.",
        "not_forbidden((2,1)). #show not_forbidden/1.",
        "% #include transition( never_enter(2,1). café",
        "%* #script (python) #end. *%",
        "#external wet. never_enter(2,1) :- wet.",
        "{avoid(2,1)}. #minimize{1:avoid(2,1)}.",
    ],
)
def test_statement_leaves_plans_unchanged(extra_rules):
    assert list(clew.plans(load_room(extra_rules))) == [["east", "east"]]


@pytest.mark.parametrize(
    "extra_rules",
    [
        "{avoid(2,1)}. #maximize{1:avoid(2,1)}.",
        "{avoid(2,1)}. :~ not avoid(2,1). [1]",
        "#edge (a,a) : not avoid(2,1). {avoid(2,1)}.",
        "#const c = 2. never_enter(c,1).",
        "never_enter(2,1). #show.",
        "% A line that ends in CR alone.\rnever_enter(2,1).",
    ],
)
def test_statement_excludes_cell_from_plans(extra_rules):
    assert list(clew.plans(load_room(extra_rules))) == [DETOUR]


@pytest.mark.parametrize(
    ("extra_rules", "cause"),
    [
        ("never_enter(@col(2),1).", "@col calls a script"),
        ("#program safety. never_enter(2,1). #program base.", "#program safety"),
        ("never_entr(2,1).", "Did you mean never_enter/2"),
        ("never_enter(2,1,0).", "Did you mean never_enter/2"),
        ("{avoid(2,1); avoid(2,2)} = 1. #maximize{1:avoid(2,_)}.", "several"),
        ("avoid(café,1).", "'é'"),
        ("never_enter(a+1,1).", "drop this constraint"),
        ("&sum{x} > 1.", "theory atom"),
        ("#show never(1).", "only prints"),
    ],
)
def test_unsupported_statement_is_rejected_with_line_number(extra_rules, cause):
    with pytest.raises(clew.InputError, match=f"line 1: .*{cause}"):
        clew.plans(load_room(extra_rules))


@pytest.mark.parametrize("learner", LEARNERS)
def test_controller_satisfies_hard_constraint(learner):
    world = load_room("never_enter(2,1).")
    options = {} if learner == "plan" else {"budget": 3000}
    controller = clew.learn(world, learner, **options).controller
    for node in range(len(controller.nodes)):
        for observation, prohibited_action in [("1,1", "east"), ("2,2", "north")]:
            rule = controller.rule(node, observation)
            assert rule is None or rule.action != prohibited_action


def test_hard_constraint_is_rejected_when_state_is_not_observed():
    load_room("never_enter(2,1).")
    with pytest.raises(clew.InputError, match="--sensor position"):
        clew.learn(ROOM, "plan", rules="rules.lp")


def solve_with_clingo(text, *options):
    control = clingo.Control(["0", "--opt-mode=optN", "--warn=none", *options])
    control.add(text)
    control.ground([("base", [])])
    with control.solve(yield_=True) as models:
        return [model.symbols(atoms=True) for model in models if model.optimality_proven or not model.cost]


def generate_time_free_program(rng):
    def draw_state():
        return rng.randrange(4)

    optional_rules = [
        f"forbidden({draw_state()}) :- p({draw_state()}).",
        f"never(X, go) :- X = {draw_state()}..3, not p(X).",
        f"#external p({draw_state()}). [{rng.choice(['true', 'false', 'free'])}]",
        f"{{q({draw_state()})}}. #maximize{{1,X : q(X)}}. forbidden(X) :- q(X).",
        f"{{p({draw_state()})}}.",
        f":- p({draw_state()}), not p({draw_state()}).",
        "forbidden(N) :- N = #count{X : p(X)}.",
        f"-forbidden({draw_state()}). #show -forbidden/1.",
        f"% never({draw_state()}).",
        f"p({draw_state()}); p({draw_state()}).",
        f"transition({draw_state()}, jump, {draw_state()}) :- p(X) : X = 0..{draw_state()}.",
        "#show p/1.",
    ]
    return "\n".join(
        [
            f"p({draw_state()}). transition(X, go, X+1) :- X = 0..2, not p(X+{draw_state()}).",
            *rng.sample(optional_rules, 4),
        ]
    )


def test_time_free_transitions_match_clingo_answer_set():
    compared_count = 0
    for seed in range(150):
        text = generate_time_free_program(random.Random(seed))
        models = solve_with_clingo(text)
        reply = handle_request(SolverRequest(text, "rules", ("go", "jump")))
        assert (reply.error is None) == (len(models) == 1), text
        if reply.error is not None:
            continue
        transitions = [
            [reply.states[state], reply.actions[action], reply.states[next_state]]
            for state, action, next_state in itertools.batched(reply.edges, 3, strict=True)
        ]
        for name, actual in {
            "transition": transitions,
            "forbidden": reply.forbidden,
            "never": reply.never,
        }.items():
            atoms = [atom for atom in models[0] if atom.name == name and atom.positive]
            assert sorted(actual) == sorted(list(map(str, atom.arguments)) for atom in atoms), text
        compared_count += 1
    assert compared_count > 50


def generate_timed_program(rng):
    def draw_cell():
        return f"{rng.randrange(3)},{rng.randrange(2)}"

    def draw_action():
        return rng.choice(["north", "east", "south", "west"])

    moves = [
        f"pos({target},I+1) :- {name}(I), pos(X,Y,I), I = 0..n-1."
        for name, target in {"north": "X,Y-1", "east": "X+1,Y", "south": "X,Y+1", "west": "X-1,Y"}.items()
    ]
    optional_rules = [
        f":- {draw_action()}(I), pos({draw_cell()},I).",
        f":- pos({draw_cell()},I), pos({draw_cell()},I+1).",
        f"muddy(I) :- pos({draw_cell()},I). :- muddy(I), {draw_action()}(I).",
        f"#external wet. [{rng.choice(['true', 'false'])}] :- wet, {draw_action()}(I), pos({draw_cell()},I).",
        f":- {draw_action()}(I), #count{{X : pos(X,_,I), X > 0}} = 1.",
        f":- {draw_action()}(I), I > 1.",
        f":- #count{{I : {draw_action()}(I)}} > 1.",
        f":- {draw_action()}(I), {draw_action()}(I+1).",
        f":- pos({draw_cell()},2).",
    ]
    return "\n".join(
        [*moves, "cell(0..2,0..1). :- pos(X,Y,I), not cell(X,Y).", *rng.sample(optional_rules, 2)]
    )


def test_timed_action_sequences_match_clingo_answer_sets():
    actions = ("north", "east", "south", "west")
    horizon = 4
    task_rules = "pos(0,0,0). 1 {north(I); east(I); south(I); west(I)} 1 :- I = 0..n-1."
    compared_count = 0
    for seed in range(40):
        text = generate_timed_program(random.Random(seed))
        reply = handle_request(SolverRequest(text, "rules", actions, start_cells=((0, 0),)))
        if reply.error:
            assert ", line " in reply.error
            continue

        edges = list(itertools.batched(reply.edges, 3, strict=True))
        paths = [((), reply.states.index("0,0"))]  # The actions taken, and the state reached.
        for _ in range(horizon):
            paths = [
                ((*path_actions, actions[action]), target)
                for path_actions, state in paths
                for source, action, target in edges
                if source == state
            ]

        expected = []
        for model in solve_with_clingo(f"{text}\n{task_rules}", "--const", f"n={horizon}"):
            action_atoms = sorted(
                (atom for atom in model if atom.name in actions), key=lambda atom: atom.arguments
            )
            expected.append(tuple(atom.name for atom in action_atoms))
        assert sorted(path_actions for path_actions, _ in paths) == sorted(expected), text
        compared_count += 1
    assert compared_count >= 8


def test_gdq_initial_values_are_optimistic_when_step_rewards_are_positive():
    """Both plans return more than R_max. From R_max, an agent that tried the worse one would keep it."""
    transitions = np.zeros((2, 5, 5))  # [action, state, next state]
    transitions[0, 0, 1] = transitions[1, 0, 2] = 1
    transitions[:, 1:3, 3] = 1
    transitions[:, 3:, 4] = 1
    rewards = np.ones((5, 2))
    rewards[0] = 0.95, 1
    world = clew.from_arrays(transitions, rewards, start=0, goals=[4], discount=0.9, max_steps=9)
    Path("rules.lp").write_text("transition(0,0,1; 0,1,2; 1..2,0..1,3; 3,0..1,4).")
    parameters = {"epsilon": 0, "alpha": 1, "gamma": 0.9}
    for seed in range(6):
        solution = clew.learn(world, "gdq", rules="rules.lp", parameters=parameters, episodes=30, seed=seed)
        assert solution.value == pytest.approx(2.71)
