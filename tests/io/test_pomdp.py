"""Reading and writing Cassandra's `.POMDP` format."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TIGER_POMDP, load_maze

import clew

BASE_MODEL = "discount: 0.5 states: a b c actions: go observations: x y\nT: * identity O: * uniform\n"


def make_counting_controller(listen, left, right, hear_left, hear_right):
    """Listen until one side has been heard twice more than the other, then open the opposite door."""
    tied_node = {hear_left: (listen, 1), hear_right: (listen, 2), "(start)": (listen, 0)}
    return clew.Controller(
        [
            tied_node,
            {hear_left: (right, 3), hear_right: (listen, 0)},
            {hear_right: (left, 3), hear_left: (listen, 0)},
            {"*": (listen, 0)},
        ]
    )


def load_pomdp(text, **options):
    Path("w.POMDP").write_bytes(text.encode())
    return clew.load_world("w.POMDP", **options)


def get_tables(world):
    model = world.tasks[0].model
    return (
        [table.tolist() for table in (*model.outcomes, *model.initial)],
        world.tasks[0].objective.discount,
        list(world.spaces.observations),
    )


def to_dense_arrays(world):
    """Return the probabilities and rewards by [state, next_state, observation]. `world` has one action."""
    model = world.tasks[0].model
    outcomes = model.outcomes
    probability, reward = np.zeros((2, model.states, model.states, len(world.spaces.observations)))
    index = (
        np.arange(model.states).repeat(np.diff(outcomes.indptr)),
        outcomes.next_state,
        outcomes.observation,
    )
    probability[index] = outcomes.probability
    reward[index] = outcomes.reward
    return probability, reward


def test_tiger_controller_has_known_value():
    score = clew.evaluate(
        make_counting_controller("listen", "left", "right", "hear-L", "hear-R"), load_pomdp(TIGER_POMDP)
    )
    assert (score.value, score.success) == (pytest.approx(19.3714, abs=5e-5), None)
    assert load_pomdp(TIGER_POMDP).tasks[0].objective.max_steps == 100


def test_missing_rule_incurs_worst_reward_forever():
    controller = clew.Controller([{"(start)": ("listen", 0)}])
    assert clew.evaluate(controller, load_pomdp(TIGER_POMDP)).value == pytest.approx(-1 - 0.95 * 2000)


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.replace("\n", " # a comment: 1\n\n"),
        lambda text: text.replace(":", " :\n"),
        lambda text: text.replace(" : ", ":").replace("\n", "\t"),
        lambda text: "\n".join([*text.splitlines()[4::-1], *text.splitlines()[5:]]),
        lambda text: text.replace("left : L", "1 : 0").replace("10\n", "+1e1\n"),
        lambda text: text.replace("T: * uniform", "T: * : * : * 0.9\nT: * : * reset"),
        lambda text: (
            text.replace("reward", "cost").replace("* 10", "* ~10").replace("* -", "* ").replace("~", "-")
        ),
    ],
)
def test_equivalent_notations_give_same_model(transform):
    assert get_tables(load_pomdp(transform(TIGER_POMDP))) == get_tables(load_pomdp(TIGER_POMDP))


def test_entry_row_and_matrix_forms_agree_and_later_entry_overrides():
    entries = "T: go : a : a 0 T: go : a : b 1 O: go : b : x 1 O: go : b : y 0 "
    entries += "R: go : a : b : x 3 R: go : a : b : y 4"
    rows = "T: go : a 0 1 0 O: go : b 1 0 R: go : a : b 3 4"
    matrices = "T: go 0 1 0 0 1 0 0 0 1 O: go .5 .5 1 0 .5 .5 "
    matrices += "R: * : * : * : * 9 R: go : * 0 0 0 0 0 0 R: go : a 0 0 3 4 0 0"
    assert (
        get_tables(load_pomdp(BASE_MODEL + entries))
        == get_tables(load_pomdp(BASE_MODEL + rows))
        == get_tables(load_pomdp(BASE_MODEL + matrices))
    )
    probability, reward = to_dense_arrays(load_pomdp(BASE_MODEL + rows))
    assert (probability[0, 1, 0], reward[0, 1, 0]) == (1, 3)  # O is indexed by the next state.


def test_observation_dependent_rewards_are_preserved():
    assert to_dense_arrays(load_pomdp(BASE_MODEL + "R: go : c : * : x 1 R: go : c : * : y 2"))[1][
        2, 2, :2
    ].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start: 0.25 0 0.75", [0.25, 0, 0.75]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start: b", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: a c", [0.5, 0, 0.5]),
        ("start include: 0 b", [0.5, 0.5, 0]),
        ("start exclude: a", [0, 0.5, 0.5]),
        ("start: 0.33333 0.33333 0.33333", [1 / 3] * 3),
    ],
)
def test_start_notation_gives_expected_distribution(start, expected):
    assert load_pomdp(f"{start}\n{BASE_MODEL}").file_tables.start == pytest.approx(expected, abs=1e-12)


def test_file_without_observations_is_fully_observed():
    world = load_pomdp("discount: 0.5 states: 2 actions: 1 start: 0 T: 0 0 1 0 1 R: 0 : 0 : 1 8 R: 0 : 1 0 2")
    assert list(world.spaces.observations) == ["0", "1"]
    assert clew.inspect(world).optimal_return == pytest.approx(10)


def test_discount_1_requires_step_limit():
    text = TIGER_POMDP.replace("0.95", "1")
    assert clew.inspect(load_pomdp(text)).optimal_return is None
    with pytest.raises(clew.InputError, match="--max-steps"):
        clew.learn(load_pomdp(text), "random")
    assert clew.inspect(load_pomdp(text, max_steps=3)).optimal_return == 30


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE_MODEL + "OO: go uniform", "line 3: unknown keyword 'OO'"),
        (BASE_MODEL + "\nT: go : d : a 1", "line 4: T: there is no state 'd'"),
        (BASE_MODEL + "T: go : a 1 0", "expected 3 numbers, but found 2"),
        (BASE_MODEL + "T: go : a 0.5 0.4 0", "action go, state a, sum to 0.9"),
        (BASE_MODEL + "R: go : a : a : x nan", "not a number"),
        ("discount: 0.5 states: 1000000000 actions: 2", "line 1: 1,000,000,000 states.*limit"),
        ("discount: 0.5 states: 100000 actions: 2 T: * uniform", "limit"),
        ("states: 2 actions: 2", "`discount:` is missing"),
    ],
)
def test_invalid_file_raises_error_with_cause(text, message):
    with pytest.raises(clew.InputError, match=message):
        load_pomdp(text)


@given(
    st.lists(
        st.tuples(
            st.integers(0, 90),
            st.sampled_from(["", ":", "*", "0", "-1", "1e999", "T", "start", "uniform", "reset", "7"]),
        ),
        max_size=3,
    )
)
def test_corrupted_file_loads_or_raises_input_error(edits):
    tokens = TIGER_POMDP.replace(":", " : ").split()
    for index, token in edits:
        tokens[index % len(tokens)] = token
    with contextlib.suppress(clew.InputError):
        assert clew.inspect(load_pomdp(" ".join(tokens))).states >= 1


def write_and_reload(world):
    clew.inspect(world, pomdp_out="out.POMDP", force=True)
    return clew.load_world("out.POMDP")


def test_written_file_reads_back_exactly():
    world = load_pomdp(
        BASE_MODEL
        + f"T: go : a {1 / 12} {1 / 12} {10 / 12} T: go : b .33333 .33333 .33333 R: go : a : c : y 0.1"
    )
    assert get_tables(write_and_reload(world)) == get_tables(world)


def test_written_maze_has_opening_step_and_absorbing_goal():
    world = load_maze("S.#/..G", slip=0.2, discount=0.9, max_steps=1000, start="any")
    assert clew.inspect(write_and_reload(world)).optimal_return == pytest.approx(
        0.9 * clew.inspect(world).optimal_return
    )
    assert write_and_reload(load_maze("SG")).tasks[0].objective.discount == 0.99


def test_public_files_read_and_round_trip(data_directory):
    for path in sorted((data_directory / "pomdp").glob("*.POMDP")):
        if path.name != "floatreset.v0.POMDP":
            assert get_tables(write_and_reload(clew.load_world(path))) == get_tables(clew.load_world(path)), (
                path.name
            )
    controller = make_counting_controller("listen", "open-left", "open-right", "tiger-left", "tiger-right")
    assert clew.evaluate(controller, data_directory / "pomdp" / "tiger.95.POMDP").value == pytest.approx(
        19.3714, abs=5e-5
    )


@pytest.mark.parametrize(
    "entries",
    [
        "observations: o T: x : a : a : 1.0 O: x : a : o : 1.0 R: x : a : a : o : 0.5",
        "observations: 1\nT: 0 : 0 : 0 : 1\nO: * : * : * : 1\nR: 0 : 0 : 0 : * : -3\nR:*:*:*:*:5e-1\n",
        "T: x : a : a : 1 R: x : a : a : 0.5",
    ],
)
def test_colon_may_precede_value_of_entry(entries):
    world = load_pomdp(f"discount: 0.5 states: a actions: x {entries}")
    assert clew.evaluate(clew.Controller([{"*": ("x", 0)}]), world).value == pytest.approx(1)
