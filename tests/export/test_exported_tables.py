"""The source code of a table behaves as the controller does, and rejects malformed observations."""

import re
import shutil
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from exported import STRICT_FLAGS, load_exported_python, requires_c_compiler, run_exported_c
from support import TIGER_POMDP, load_maze

import clew
from clew.core.gym_names import encode_observation
from clew.gym import Policy


def make_table(names, actions=("a", "b"), **metadata):
    """Return a controller that takes the first action on `names`, and the second on anything else."""
    return clew.Controller([dict.fromkeys(names, (actions[0], 0)) | {"*": (actions[1], 0)}], **metadata)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1"])
def test_exported_python_uses_gymnasium_observations_and_actions(env_id):
    controller = clew.learn(f"gym:{env_id}", "q-learning", stepped=True, episodes=300).controller
    exported = load_exported_python(clew.Controller(controller.nodes))
    env = gymnasium.make(env_id)
    policy = Policy(controller, env)
    env.observation_space.seed(0)
    observations = [env.observation_space.sample() for _ in range(200)]
    assert list(map(exported.act, observations)) == list(map(policy, observations))


@pytest.mark.parametrize(
    "observation", ['a"\\\n\x01é😀', {"b": np.eye(2, dtype=int), "a": ("x", np.True_)}, np.int8(-3)]
)
def test_exported_python_encodes_observations_as_the_library_does(observation):
    name = encode_observation(observation)
    exported = load_exported_python(clew.Controller([{name: ("1", 0), "*": ("0", 0)}]))
    assert exported.act(observation) == 1
    assert exported.act(name) == "1"


@requires_c_compiler
def test_c_header_enumerates_all_world_actions_in_order():
    forward_only = clew.learn(load_maze("S.G", moves="turns", heading="east"), drop_unused=True).controller
    clew.export(forward_only, "c", prefix="mouse", out="mouse.h")
    assert "MOUSE_ACTION_RIGHT = 2" in Path("mouse.h").read_text()
    driver = Path(__file__).parents[2] / "examples/micromouse/drive.c"
    subprocess.run(["cc", "-std=c99", "-I.", driver], check=True)


def test_python_matches_a_tuple_with_the_name_in_a_log():
    rows = [
        f'{episode},"({episode % 2 + 1}, 0)",{action},{5 * (action == episode % 2)},"(0, 0)",1,0'
        for episode, action in enumerate([0, 0, 1, 1] * 50)
    ]
    header = "episode,observation,action,reward,next_observation,terminated,truncated"
    Path("tuples.csv").write_text("\n".join([header, *rows]))
    exported = load_exported_python(clew.learn("tuples.csv").controller)
    assert [exported.act(value) for value in [(1, 0), (2, 0), [2, 0], np.array([2, 0])]] == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("names", "listed", "unlisted", "malformed"),
    [
        (
            ["0011", "1010"],
            ["1010"],
            ["1111"],
            [11, 1010, "11", "00110", "0O11", (0, 0, 1, 1), b"0011", None],
        ),
        (["#.#.G..."], ["#.#.G..."], ["........"], ["#.#.", "#.#.g..."]),
        (
            ["0", "10", "100"],
            [10, "10", np.uint8(100), np.array(0)],
            [7, "-7"],
            [10.0, "010", "10.0", " 10", True, [10], "-"],
        ),
        (
            ["(1, 0)", "(2, 0)"],
            [(2, 0), "(2, 0)"],
            [(3, -1), "(3, -1)"],
            [2, (2,), (2, 0, 0), (2.0, 0), ("2", "0"), "(2,0)", "[2,0]", {"a": 2}],
        ),
        (
            ["[2 0]", "[10  1]"],
            [np.array([10, 1]), (2, 0)],
            [(0, 0)],
            [np.array([[2, 0]]), np.array([2.0, 0.0])],
        ),
        (["(np.int64(2), 'a')"], [(2, "a")], [(2, "b c")], [(2, 1)]),
        (
            ["0.5", "2", "1e-05"],
            [0.5, 2.0, 2, np.float32(0.5), 1e-5],
            [0.25, 3],
            [float("nan"), "half", (0.5,)],
        ),
        (["[1.0, 2.0]"], [(1.0, 2.0), (1, 2)], [(1.5, 2)], [(1.0,)]),
        (["True"], [True, np.True_], [False, "False"], [1, "true"]),
        (
            ['{"a1":[1,true],"b%":"x"}'],
            [{"b%": "x", "a1": (1, True)}],
            [{"a1": [2, False], "b%": 'y",'}],
            [{"a1": [1, True]}, {"a2": [1, True], "b%": "x"}, {"a1": [1, 1], "b%": "x"}],
        ),
        (["hear-left", "(start)"], ["hear-left", None], ["hear-right"], ["hear-left\n", 0, ["hear-left"]]),
        (["(1, 0)", "[1,0]"], ["(1, 0)", "[1,0]"], ["(2, 0)"], [(1, 0)]),
        (
            ["x=1,o=true", "x=2,o=false"],
            ["x=1,o=true", "o=true,x=1", {"x": np.int8(2), "o": False}],
            ["x=1,o=false", {"x": 9, "o": True}],
            [
                "x=1",
                "x=1,o=True",
                "1",
                {"x": 1},
                {"x": "1", "o": True},
                {"x": 1, "o": True, "y": 0},
                (1, True),
                None,
            ],
        ),
        (["nothing", "observation=low"], [None, {"observation": "low"}], [{"observation": "high"}], [1]),
        (["nothing", "load=low"], [None, {}, {"load": "low"}], [{"load": "high"}], [{"load": 1}, "low"]),
    ],
)
def test_python_applies_the_wildcard_only_to_well_formed_observations(names, listed, unlisted, malformed):
    exported = load_exported_python(make_table(names))
    assert list(map(exported.act, listed)) == ["a"] * len(listed)
    assert list(map(exported.act, unlisted)) == ["b"] * len(unlisted)
    for observation in malformed:
        with pytest.raises((TypeError, ValueError)):
            exported.act(observation)


def test_python_accepts_any_position_but_no_other_name():
    exported = load_exported_python(make_table(["3,4"], options={"sensor": "position"}))
    assert list(map(exported.act, ["3,4", "10,0", "3,4,key,door2"])) == ["a", "b", "b"]
    with pytest.raises(ValueError, match="such as '3,4', but got '3, 4'"):
        exported.act("3, 4")


def test_python_for_a_maze_or_a_pomdp_imports_nothing():
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    for world in (load_maze("S.G"), "tiger.POMDP"):
        assert "import" not in clew.export(clew.learn(world).controller, "python")


@requires_c_compiler
@pytest.mark.parametrize(
    ("names", "unlisted", "malformed"),
    [
        (["0011", "1010"], ["1111"], ["11", "00110", "0O11", ""]),
        (["#.#.G..."], ["........"], ["#.#."]),
        (["0", "10", "100"], ["7", "-7", "101", "99999999999999999999999"], ["010", "10.0", "", "-0"]),
        (["5", "1000000"], ["6"], ["05"]),
        (["(1, 0.5, True)"], ["(-3, 1e-05, False)"], ["(1,0.5,True)", "(1, 0.5)", "(1, 0.5, Tru"]),
        (['{"a%":"x","b":false}'], [r"""{"a%":"\",","b":true}"""], ['{"a%":1,"b":true}', '{"a']),
        (["x=1,load=low"], ["x=2,load=high"], ["x=1", "load=low,x=1", "x=1,load=low,y=2"]),
        (["hear-left"], ["hear-right"], []),
    ],
)
def test_c_applies_the_wildcard_only_to_well_formed_names(names, unlisted, malformed):
    actions = run_exported_c(make_table(names), [*names, *unlisted, *malformed])
    assert actions == ["a"] * len(names) + ["b"] * len(unlisted) + [""] * len(malformed)


@requires_c_compiler
def test_c_takes_an_integer_observation_as_its_index():
    statements = (
        'for (int i = -1; i < 12; i++) printf("%s%c", clew_action_name(clew_act(&controller, i)), 0);'
    )
    actions = run_exported_c(make_table(["2", "10"]), statements=statements, compiler=["c++"])
    assert actions == ["", *"bbabbbbbbbab"]


AVR_PROGRAM = """
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>
#include <stdio.h>
#include "controller.h"

static void write_byte(char byte) {
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = byte;
}

int main(void) {
    clew_controller controller;
    char name[16];
    clew_reset(&controller);
    UCSR0B = _BV(TXEN0);
    for (int observation = 0; observation < 500; observation++) {
        snprintf(name, sizeof name, NAME_FORMAT, observation);
        write_byte('p' + clew_act(&controller, clew_observation(name)));
        if (observation % 50 == 49) write_byte('\\n');
    }
    cli();
    sleep_mode(); /* This ends the simulation. */
}
"""


@pytest.mark.skipif(not (shutil.which("avr-gcc") and shutil.which("simavr")), reason="it needs AVR tools")
@pytest.mark.parametrize(("name_format", "node_count"), [("%d", 1), ("%d", 8), ("[%d]", 3)])
def test_taxi_runs_from_flash_on_an_atmega328p(name_format, node_count):
    policy = clew.learn("gym:Taxi-v4").controller.tables[0]
    nodes = [
        {name_format % int(name): (rule.action, (node + 1) % node_count) for name, rule in policy.items()}
        for node in range(node_count)
    ]
    clew.export(clew.Controller(nodes, world_actions=list("012345")), "c", out="controller.h")
    Path("main.c").write_text(AVR_PROGRAM)
    flags = ["-mmcu=atmega328p", "-Os", "-std=c99", f'-DNAME_FORMAT="{name_format}"', *STRICT_FLAGS]
    subprocess.run(["avr-gcc", *flags, "main.c"], check=True)
    _, data_size, bss_size = subprocess.check_output(["avr-size", "a.out"], text=True).split()[6:9]
    assert int(data_size) + int(bss_size) < 64
    simulator = ["simavr", "-m", "atmega328p", "-f", "16000000", "a.out"]
    output = subprocess.check_output(simulator, stderr=subprocess.STDOUT, text=True, timeout=60)
    expected = [int(policy[name].action) if name in policy else -1 for name in map(str, range(500))]
    assert [ord(char) - ord("p") for char in "".join(re.findall("[o-u]{50}", output))] == expected


@requires_c_compiler
def test_c_does_not_apply_the_wildcard_to_a_category_that_lacks_its_quotes():
    controller = make_table(["symptom=cough", 'symptom="sore throat"'])
    names = ['symptom="sore throat"', "symptom=fever", "symptom=sore throat", "symptom=sore-throat"]
    assert run_exported_c(controller, names) == ["a", "b", "", ""]


def test_python_takes_a_boolean_from_a_discrete_space():
    exported = load_exported_python(make_table(["1"], actions=("1", "0")))
    assert list(map(exported.act, [True, np.True_, False])) == [1, 1, 0]


def test_the_warning_precedes_the_chain():
    controller = clew.Controller([{"*": ("east", 0)}], warning="Not\nrecommended.")
    with pytest.warns(UserWarning, match="recommended"):
        text = clew.export(controller, "drn", world=load_maze("S.G"))
    assert text.startswith("// Warning: Not recommended.\n//")
